package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/provider/callfault"
	"github.com/gorxe/gorxe/internal/tool/usage"
)

// A faultValue is one value of --faults or of `gorxe fault`.
type faultValue struct {
	device   int // or callfault.AnyDevice
	settings string
	calls    []callfault.Fault
}

func (v faultValue) isFor(device int) bool {
	return v.device == device || v.device == callfault.AnyDevice
}

// devicePrefix starts a value that is for one device, as in rxe1:down=2s.
var devicePrefix = regexp.MustCompile(`(?i)^\s*(rxe\d+)\s*:`)

func parseFaultValue(text string, devices int, withCalls bool) (v faultValue, err error) {
	v = faultValue{device: callfault.AnyDevice, settings: text}
	if prefix := devicePrefix.FindStringSubmatch(text); prefix != nil {
		names := deviceNames(devices)
		v.device = slices.Index(names, strings.ToLower(prefix[1]))
		v.settings = text[len(prefix[0]):]
		if v.device < 0 {
			return v, fmt.Errorf("%q: there is no device %s, only %s; `gorxe run --devices N` opens more", text, prefix[1], strings.Join(names, ", "))
		}
	}
	if withCalls {
		v.calls, v.settings, err = callfault.Cut(v.settings, v.device)
	}
	return v, err
}

// mergeFaults reads the values of one flag. Only their sum is checked, as one may need another.
func mergeFaults(flag string, values []string, devices int, withCalls bool, check func(fault.Spec) error) (specs []fault.Spec, calls []callfault.Fault, err error) {
	specs = make([]fault.Spec, devices)
	if err := usage.MergeRepeats(flag, values, func(text string) error {
		v, err := parseFaultValue(text, devices, withCalls)
		calls = append(calls, v.calls...)
		for i := range specs {
			if err == nil && v.isFor(i) {
				specs[i], err = specs[i].With(v.settings)
			}
		}
		return err
	}); err != nil {
		return nil, nil, err
	}
	for i, name := range deviceNames(devices) {
		if err := check(specs[i]); err != nil {
			return nil, nil, usage.Errorf("%s of %s: %w", flag, name, err)
		}
	}
	return specs, calls, nil
}

// AddFaults adds values of --faults to the open devices, or none if one is refused. An empty value ends all faults.
func (c *Cluster) AddFaults(texts []string) error {
	values := make([]faultValue, len(texts))
	for i, text := range texts {
		v, err := parseFaultValue(text, len(c.Devices), true)
		if err != nil {
			return err
		}
		if err := c.checkAddition(v); err != nil {
			return err
		}
		values[i] = v
	}
	for i, v := range values {
		if texts[i] == "" {
			c.Calls.Clear()
		}
		c.Calls.Add(v.calls...)
		// The settings are sound, so only a device that has been removed refuses them.
		for device, e := range c.Engines() {
			if texts[i] == "" {
				_ = e.SetFaults(fault.Spec{})
			} else if v.isFor(device) && v.settings != "" {
				_ = e.AddFaults(v.settings)
			}
		}
	}
	return nil
}

func (c *Cluster) checkAddition(v faultValue) error {
	spec, err := fault.Spec{}.With(v.settings)
	if spec.DownAfter == 0 {
		spec.UpAfter = 0 // an earlier value may have taken the port down
	}
	if err := cmp.Or(err, spec.Check()); err != nil {
		return err
	}
	for device, e := range c.Engines() {
		if v.isFor(device) && e.CheckPresent() == nil {
			return nil
		}
	}
	return errors.New("the device has been removed by the fault \"fatal\", and never comes back")
}

// Unused describes each fault that has done nothing, since a test that counted on it has proved nothing.
func (c *Cluster) Unused() []string {
	faults := c.Calls.Unused()
	for i, e := range c.Engines() {
		out, in := e.Unused()
		if !out.IsZero() {
			faults = append(faults, c.label(i)+out.String())
		}
		if !in.IsZero() {
			faults = append(faults, c.label(i)+in.String()+" (of --faults-in)")
		}
	}
	return faults
}

func deviceNames(devices int) (names []string) {
	for i := range devices {
		names = append(names, fmt.Sprintf("rxe%d", i))
	}
	return names
}
