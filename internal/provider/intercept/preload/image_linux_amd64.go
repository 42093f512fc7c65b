package preload

import (
	"debug/elf"
	_ "embed"
)

const nativeMachine = elf.EM_X86_64

// The platforms are all that glibc may put for $PLATFORM.
var (
	//go:embed c/libgorxe-amd64.so
	nativeImage     []byte
	nativePlatforms = []string{"x86_64", "haswell", "xeon_phi"}

	// A 32-bit ld.so would complain of a missing library, so it is given one with nothing in it.
	//go:embed c/empty-386.so
	emptyImage     []byte
	emptyPlatforms = []string{"i686", "i586"}
)
