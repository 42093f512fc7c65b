//go:build linux && (amd64 || arm64)

package uverbs

import (
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
)

// Write carries out a command in its older form. That is how every libibverbs
// rings a doorbell, and how one from before version 22 sends everything.
func (c *Context) Write(caller Caller, addr uint64, length int) error {
	const longest = 1 << 16
	headerLen := abi.Size[abi.WriteHeader]()
	if length < headerLen || length > longest {
		return unix.EINVAL
	}
	written := make([]byte, length)
	if err := caller.Read(addr, written); err != nil {
		return err
	}
	header, body := abi.Decode[abi.WriteHeader](written), written[headerLen:]
	r := &request{Context: c, caller: caller}
	split := r.splitClassic
	if header.Command&abi.Extended != 0 {
		split = r.splitExtended
	}
	if err := split(header, body); err != nil {
		return err
	}
	return r.run(header.Command)
}

// splitClassic parts the core's share of a command and of its response from the
// driver's, which only the command's own sizes tell. The body starts with the response's address.
func (r *request) splitClassic(header abi.WriteHeader, body []byte) error {
	const wordLen = 4
	if int(header.InWords)*wordLen != abi.Size[abi.WriteHeader]()+len(body) {
		return unix.EINVAL
	}
	cmd := commands[header.Command]
	coreLen := min(cmd.in, len(body))
	r.in = body[:coreLen]
	r.driverIn = body[coreLen:]
	if cmd.out == 0 {
		return nil
	}
	room := int(header.OutWords) * wordLen
	return r.placeResponses(abi.Decode[uint64](body), min(cmd.out, room), room-min(cmd.out, room))
}

func (r *request) splitExtended(header abi.WriteHeader, body []byte) error {
	const wordLen = 8
	extended, extendedLen := abi.Decode[abi.ExtendedHeader](body), abi.Size[abi.ExtendedHeader]()
	coreEnd := extendedLen + int(header.InWords)*wordLen
	if coreEnd+int(extended.DriverInWords)*wordLen != len(body) {
		return unix.EINVAL
	}
	r.in = body[extendedLen:coreEnd]
	r.driverIn = body[coreEnd:]
	return r.placeResponses(extended.Response, int(header.OutWords)*wordLen, int(extended.DriverOutWords)*wordLen)
}

// placeResponses puts the driver's response straight after the core's.
func (r *request) placeResponses(addr uint64, coreLen, driverLen int) error {
	if max(coreLen, driverLen) >= 1<<16 {
		return unix.EINVAL
	}
	r.out = abi.IoctlAttr{Data: addr, Len: uint16(coreLen)}
	r.driverOut = abi.IoctlAttr{Data: addr + uint64(coreLen), Len: uint16(driverLen)}
	return nil
}
