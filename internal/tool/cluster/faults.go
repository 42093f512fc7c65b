package cluster

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/tool/usage"
)

// mergeFaults reads the values of one flag. Only their sum is checked, as one may need another.
func mergeFaults(flag string, values []string, devices int, check func(fault.Spec) error) ([]fault.Spec, error) {
	specs := make([]fault.Spec, devices)
	if err := usage.MergeRepeats(flag, values, func(text string) error { return addFaults(specs, text) }); err != nil {
		return nil, err
	}
	for i, name := range deviceNames(devices) {
		if err := check(specs[i]); err != nil {
			return nil, usage.Errorf("%s of %s: %w", flag, name, err)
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
