package cases

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance/script"
)

func TestEveryFamilyHasScriptsThatStandAlone(t *testing.T) {
	scripts := map[string]int{}
	for _, c := range All() {
		family, _, _ := strings.Cut(c.Name, "/")
		scripts[family] += 0
		if text := ScriptOf(c.Name); text != "" {
			scripts[family]++
			again, err := script.Cases("f", strings.NewReader(text))
			require.NoError(t, err)
			require.Len(t, again, 1)
			require.Equal(t, c.Name, again[0].Name)
		}
	}
	for family, n := range scripts {
		require.NotZero(t, n, family)
	}
	require.GreaterOrEqual(t, len(builtinScripts()), 40)
}

func TestCasesAreDistinctAndSayWhy(t *testing.T) {
	seen := map[string]bool{}
	for _, c := range All() {
		require.Regexp(t, `^[a-z]+(/[a-z0-9-]+)+$`, c.Name)
		require.Regexp(t, `^[A-Z].*\.$`, c.Rule, c.Name)
		require.NotEmpty(t, c.Source, c.Name)
		require.False(t, seen[c.Name] || seen[c.Rule], "%s repeats another case", c.Name)
		seen[c.Name], seen[c.Rule] = true, true
	}
}
