package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/rxe"
)

// deviceFaults are the faults of one device.
type deviceFaults struct{ out, in fault.Spec }

// setFaults adds the flags' faults, if any are given, to the configuration of a command's one device.
func (f *deviceFlags) setFaults(cfg *rxe.Config) error {
	if len(f.faults)+len(f.faultsIn) == 0 {
		return nil
	}
	faults, err := f.faultsOf(1)
	if err == nil {
		cfg.Faults, cfg.FaultsIn = faults[0].out, faults[0].in
	}
	return err
}

// faultsOf returns the faults of rxe0, rxe1 and so on.
func (f *deviceFlags) faultsOf(devices int) ([]deviceFaults, error) {
	out, err := mergeFaults("--faults", f.faults, devices, fault.Spec.Check)
	if err != nil {
		return nil, err
	}
	in, err := mergeFaults("--faults-in", f.faultsIn, devices, fault.Spec.CheckPackets)
	if err != nil {
		return nil, err
	}
	faults := make([]deviceFaults, devices)
	for i := range faults {
		faults[i] = deviceFaults{out[i], in[i]}
	}
	return faults, nil
}

// mergeFaults reads the values of one flag. Only their sum is checked, as one may need another.
func mergeFaults(flag string, values []string, devices int, check func(fault.Spec) error) ([]fault.Spec, error) {
	specs := make([]fault.Spec, devices)
	if err := mergeRepeats(flag, values, func(text string) error { return addFaults(specs, text) }); err != nil {
		return nil, err
	}
	for i, name := range deviceNames(devices) {
		if err := check(specs[i]); err != nil {
			return nil, usageErrorf("%s of %s: %w", flag, name, err)
		}
	}
	return specs, nil
}

// devicePrefix starts a value that is for one device, as in rxe1:down=2s.
var devicePrefix = regexp.MustCompile(`(?i)^\s*(rxe\d+)\s*:`)

// addFaults adds the settings of text to the device that it names, or else to all.
func addFaults(specs []fault.Spec, text string) error {
	if prefix := devicePrefix.FindStringSubmatch(text); prefix != nil {
		names := deviceNames(len(specs))
		i := slices.Index(names, strings.ToLower(prefix[1]))
		if i < 0 {
			return fmt.Errorf("%q: there is no device %s, only %s; `gorxe run --devices N` opens more", text, prefix[1], strings.Join(names, ", "))
		}
		specs, text = specs[i:i+1], text[len(prefix[0]):]
	}
	for i := range specs {
		merged, err := specs[i].With(text)
		if err != nil {
			return err // at the first device, if at any
		}
		specs[i] = merged
	}
	return nil
}

func deviceNames(devices int) (names []string) {
	for i := range devices {
		names = append(names, fmt.Sprintf("rxe%d", i))
	}
	return names
}
