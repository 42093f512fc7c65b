// Package usage marks the errors that lie in a command line or its input, for which gorxe exits with 2,
// and reads flags that may be repeated.
package usage

import (
	"errors"
	"fmt"
)

type marked struct{ error }

func (m marked) Unwrap() error { return m.error }

// Errorf is fmt.Errorf for such an error.
func Errorf(format string, args ...any) error { return marked{fmt.Errorf(format, args...)} }

// Is reports whether err is or wraps one.
func Is(err error) bool { return errors.As(err, new(marked)) }

// MergeRepeats calls add for each value of a flag. An empty value cancels those before it.
func MergeRepeats(flag string, values []string, add func(string) error) error {
	for i := len(values) - 1; i >= 0; i-- {
		if values[i] == "" {
			values = values[i+1:]
			break
		}
	}
	for _, value := range values {
		if err := add(value); err != nil {
			return Errorf("%s: %w", flag, err)
		}
	}
	return nil
}
