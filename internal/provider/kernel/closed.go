//go:build linux && (amd64 || arm64)

package kernel

import (
	"strings"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// A command on a descriptor that is no device comes from a program that has closed its context or its channel.
// A process that has been killed has no descriptors either, but then its command cannot be read.

func (k *Kernel) checkIoctlAfterClose(c call, file process.FileID) {
	if !k.checker.Watching() || strings.HasPrefix(string(file), "/dev/") { // that may be a real NIC
		return
	}
	if _, err := abi.Load[abi.IoctlHeader](c, c.Args[2]); err == nil {
		k.checker.ContextClosed(c.Site())
	}
}

func (k *Kernel) checkWriteAfterClose(c call, addr uint64, length int) {
	if !k.checker.Watching() || length <= abi.Size[abi.CMHeader]() {
		return
	}
	cm, _ := abi.Load[abi.CMHeader](c, addr) // zeros match no length
	verbs, _ := abi.Load[abi.WriteHeader](c, addr)
	switch {
	case verbs.Command == abi.CmdPostSend && int(verbs.InWords)*4 == length:
		k.checker.ContextClosed(c.Site())
	case cm.Command == abi.CMGetEvent: // programs such as rping end their event thread that way
	case cm.Command <= abi.CMWriteEvent && abi.Size[abi.CMHeader]()+int(cm.In) == length:
		k.checker.ChannelClosed(c.Site())
	}
}
