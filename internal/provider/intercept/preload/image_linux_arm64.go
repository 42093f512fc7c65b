package preload

import (
	"debug/elf"
	_ "embed"
)

const nativeMachine = elf.EM_AARCH64

var (
	//go:embed c/libgorxe-arm64.so
	nativeImage     []byte
	nativePlatforms = []string{"aarch64"}

	emptyImage     []byte
	emptyPlatforms []string
)
