// Package bytesize reads and prints sizes such as 4096, 64K and 208KiB.
package bytesize

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// A Size is a number of bytes. It is a pflag.Value.
type Size int64

const units = "KMG"

// Set reads a whole number with an optional unit. Every unit is a power of 1024, as in perftest.
func (s *Size) Set(text string) error {
	number, shift := strings.TrimSuffix(strings.ToUpper(strings.TrimSpace(text)), "B"), 0
	for i, unit := range units {
		if rest, ok := strings.CutSuffix(strings.TrimSuffix(number, "I"), string(unit)); ok {
			number = strings.TrimSpace(rest)
			shift = 10 * (i + 1)
			break
		}
	}
	n, err := strconv.ParseInt(number, 10, 64)
	if err != nil || n < 0 || n > math.MaxInt64>>shift {
		return errors.New("give a whole number of bytes, or one with a unit, such as 4096, 64KiB or 2MiB")
	}
	*s = Size(n << shift)
	return nil
}

// String uses the largest unit that leaves a whole number.
func (s Size) String() string {
	for i := len(units); i > 0 && s != 0; i-- {
		if s%(1<<(10*i)) == 0 {
			return fmt.Sprintf("%d%ciB", s>>(10*i), units[i-1])
		}
	}
	return strconv.FormatInt(int64(s), 10)
}

// Type names the value in a command's help.
func (*Size) Type() string { return "SIZE" }
