package kernel

import "golang.org/x/sys/unix"

const sysFstatat = unix.SYS_NEWFSTATAT

// legacyTraps covers the calls that newer architectures have only in their *at forms.
func (k *Kernel) legacyTraps() []trap {
	stat := func(c pathCall) (int, error) { return k.stat(c, c.Args[1]) }
	return []trap{
		k.opening(unix.SYS_OPEN, 0),
		k.onPath(unix.SYS_STAT, 0, stat),
		k.onPath(unix.SYS_LSTAT, 0, func(c pathCall) (int, error) {
			c.noFollow = true
			return stat(c)
		}),
		k.onPath(unix.SYS_ACCESS, 0, k.access),
		k.readlink(unix.SYS_READLINK, 0),
	}
}
