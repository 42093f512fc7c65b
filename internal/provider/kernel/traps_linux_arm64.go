package kernel

import "golang.org/x/sys/unix"

const sysFstatat = unix.SYS_FSTATAT

func (k *Kernel) legacyTraps() []trap { return nil }
