package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/rxe"
)

// deviceFaults are the faults of one device.
type deviceFaults struct{ out, in fault.Spec }

// setFaults adds the flags' faults, if any are given, to the configuration of a command's one device.
func (f *deviceFlags) setFaults(cmd *cobra.Command, cfg *rxe.Config) error {
	if len(f.faults)+len(f.faultsIn) == 0 {
		return nil
	}
	faults, err := f.faultsOf(cmd, 1)
	if err == nil {
		cfg.Faults, cfg.FaultsIn = faults[0].out, faults[0].in
	}
	return err
}

// faultsOf returns the faults of rxe0, rxe1 and so on.
func (f *deviceFlags) faultsOf(cmd *cobra.Command, devices int) ([]deviceFaults, error) {
	out, err := mergeFaults(cmd, "--faults", f.faults, devices, fault.Spec.Check)
	if err != nil {
		return nil, err
	}
	in, err := mergeFaults(cmd, "--faults-in", f.faultsIn, devices, fault.Spec.CheckPackets)
	if err != nil {
		return nil, err
	}
	faults := make([]deviceFaults, devices)
	for i := range faults {
		faults[i] = deviceFaults{out[i], in[i]}
	}
	return faults, nil
}

// devicePrefix starts a value that is for one device, as in rxe1:down=2s.
var devicePrefix = regexp.MustCompile(`^\s*(\w+)\s*:`)

func mergeFaults(cmd *cobra.Command, flag string, values []string, devices int, check func(fault.Spec) error) ([]fault.Spec, error) {
	specs := make([]fault.Spec, devices)
	var refusal error
	err := mergeRepeats(cmd, flag, values, func(text string) error {
		merged, err := withFaults(specs, text, check)
		switch {
		case err == nil:
			specs = merged
		case devicePrefix.MatchString(text) && devices > 1:
			// A later value may well be for another device, and so does not override this one.
			refusal = usageErrorf("%s: %w", flag, err)
			return nil
		}
		return err
	})
	if refusal != nil {
		return nil, refusal
	}
	return specs, err
}

// withFaults returns specs with the settings of text added to the device that it names, or else to all.
func withFaults(specs []fault.Spec, text string, check func(fault.Spec) error) ([]fault.Spec, error) {
	specs = slices.Clone(specs)
	chosen := specs
	if prefix := devicePrefix.FindStringSubmatch(text); prefix != nil {
		names := deviceNames(len(specs))
		i := slices.Index(names, strings.ToLower(prefix[1]))
		if i < 0 {
			return nil, fmt.Errorf("%q: there is no device %s, only %s; a setting is written as in drop=write:3, and one device's as in rxe0:loss=1%%",
				text, prefix[1], strings.Join(names, ", "))
		}
		chosen, text = specs[i:i+1], text[len(prefix[0]):]
	}
	for i := range chosen {
		merged, err := chosen[i].With(text)
		if err == nil {
			err = check(merged)
		}
		if err != nil {
			return nil, err
		}
		chosen[i] = merged
	}
	return specs, nil
}

func deviceNames(devices int) (names []string) {
	for i := range devices {
		names = append(names, fmt.Sprintf("rxe%d", i))
	}
	return names
}
