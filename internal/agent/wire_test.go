package agent

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "record the wire format")

// wireShape lists what gob cares about in a type: the name of each field, and its family of kinds.
func wireShape(path string, t reflect.Type) (lines []string) {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[netip.Addr](), t == reflect.TypeFor[netip.AddrPort]():
		return []string{path + " " + t.String()}
	case reflect.PointerTo(t).Implements(reflect.TypeFor[interface{ UnmarshalBinary([]byte) error }]()):
		return []string{path + " encodes itself"}
	case kind == reflect.Struct:
		for field := range t.Fields() {
			lines = append(lines, wireShape(path+"."+field.Name, field.Type)...)
		}
		return lines
	case kind == reflect.Slice:
		return wireShape(path+"[]", t.Elem())
	case kind == reflect.Array:
		return wireShape(fmt.Sprintf("%s[%d]", path, t.Len()), t.Elem())
	default:
		return []string{path + " " + strings.TrimRight(kind.String(), "0123456789")}
	}
}

// An agent and its client are upgraded apart. Gob lets a field be added, but a
// field that is renamed is silently lost, and an argument that is added stalls the call.
// Either needs a new version in the greeting, and then -update.
func TestWireKeepsToItsVersion(t *testing.T) {
	shape := append(wireShape("outcome", reflect.TypeFor[outcome]()), "greeting "+greeting, "welcome "+welcome)
	for method := range reflect.TypeFor[Verbs]().Methods() {
		in, out := method.Type.NumIn(), method.Type.NumOut()-1
		shape = append(shape, fmt.Sprintf("%s takes %d and returns %d", method.Name, in, out))
		for i := range in {
			shape = append(shape, wireShape(fmt.Sprintf("%s %d", method.Name, i), method.Type.In(i))...)
		}
		for i := range out {
			shape = append(shape, wireShape(method.Name+" result", method.Type.Out(i))...)
		}
	}
	if *update {
		require.NoError(t, os.WriteFile("testdata/wire.txt", []byte(strings.Join(shape, "\n")+"\n"), 0o666))
	}
	recorded, err := os.ReadFile("testdata/wire.txt")
	require.NoError(t, err)
	require.Subset(t, shape, strings.Split(strings.TrimSpace(string(recorded)), "\n"))
}
