package main

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// noArguments is cobra.NoArgs, which would call an extra argument an unknown command.
func noArguments(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%q belongs to no flag, and this command takes only flags", args[0])
	}
	return nil
}

// arguments is cobra.RangeArgs with a message that says what to give.
func arguments(least, most int, message string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return errors.New(message)
		}
		return nil
	}
}

// explainFlagError says what a flag takes, where pflag would quote the Go function that could not parse it.
func explainFlagError(_ *cobra.Command, err error) error {
	invalid, ok := errors.AsType[*pflag.InvalidValueError](err)
	if !ok {
		return err
	}
	flag := invalid.GetFlag()
	takes := builtinFlagTakes(flag.Value)
	if takes == "" {
		return err
	}
	return fmt.Errorf("--%s takes %s, not %q", flag.Name, takes, invalid.GetValue())
}

// builtinFlagTakes describes one of pflag's own types. Ours explain themselves, so it gives "" for them.
func builtinFlagTakes(value pflag.Value) string {
	if text, ok := value.(interface{ Get() any }); ok {
		if _, ok := text.Get().(*netip.Addr); ok {
			return "an IPv4 or IPv6 address"
		}
	}
	if _, ours := value.(*ackTimeoutValue); ours {
		return ""
	}
	return map[string]string{
		"bool":     "true or false",
		"duration": "a time with its unit, such as 500ms or 2s",
		"float64":  "a number",
		"int":      "a plain whole number",
		"uint8":    "a number from 0 to 255",
		"uint16":   "a number from 0 to 65535",
		"uint64":   "a whole number that is not negative",
	}[value.Type()]
}
