package abi

// WriteHeader is ib_uverbs_cmd_hdr, which starts a command that is written to the
// device. A classic command counts words of 4 bytes, header and driver's share included.
// An extended one counts words of 8 bytes, and only the core's share.
type WriteHeader struct {
	Command  Command
	InWords  uint16
	OutWords uint16
}

// ExtendedHeader is ib_uverbs_ex_cmd_hdr, which follows the WriteHeader of an extended command.
type ExtendedHeader struct {
	Response       uint64
	DriverInWords  uint16
	DriverOutWords uint16
	_              uint32
}

// ContextCommandFD is the offset of cmd_fd in libibverbs' struct ibv_context.
const ContextCommandFD = 264
