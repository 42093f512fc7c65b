//go:build interop

package interop

import (
	"os"
	"testing"

	"github.com/gorxe/gorxe/internal/testing/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m)) }
