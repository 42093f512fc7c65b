package main

import "testing"

func TestTypingMistakesNameTheFix(t *testing.T) {
	for line, says := range map[string]string{
		"demo --addr foo":             `--addr takes an IPv4 or IPv6 address, not "foo"`,
		"demo --tclass 300":           "--tclass takes a number from 0 to 255",
		"demo --json=maybe":           "--json takes true or false",
		"learn --serve --port 99999":  "--port takes a number from 0 to 65535",
		"rping -s -C x":               "--count takes a plain whole number",
		"conform --time-scale slow":   "--time-scale takes a number",
		"bench write --duration 5":    "--duration takes a time with its unit",
		"pingpong --timeout 5":        "up to 2h26m",
		"bench wrte":                  `unknown operation "wrte"; give write, read, send or atomic`,
		"rping -c 127.0.0.1":          `"127.0.0.1" belongs to no flag`,
		"conform responder/gap":       "to choose among the built-in cases, use --run",
		"conform --random 1 --seed x": "--seed takes a whole number",
		"demo now":                    "belongs to no flag",
	} {
		startJob(t, line).ends(exitUsage, says)
	}
}
