//go:build interop

package interop

import (
	"fmt"
	"testing"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/internal/testing/lab"
)

// Every verb of every case goes through the stock libibverbs and librdmacm.
func TestConformPassesThroughGorxeRun(t *testing.T) {
	address := fmt.Sprint("127.0.0.1:", lab.Port())
	lab.StartGorxe(t, "run", "--recovery", "classic", "--", lab.Build(t, "cmd/gorxe-agent", "agent"), "--listen", address).WaitFor("listening on")
	conformAllPass(t, conformResults(t, lab.Unprivileged, "--agent", address), len(conformance.Cases()))
}
