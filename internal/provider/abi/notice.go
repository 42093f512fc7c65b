package abi

// Under `gorxe run --check`, the preloaded library tells of what the rxe provider does without the
// kernel. It does so by commands that Linux does not have. intercept/preload/c/protocol.h has the other half.
const (
	NoticePolled Command = 0x100 + iota
	NoticeSendRefused
	NoticeRecvPosted
	NoticeSRQPosted
)

// A Notice is the request of each of those. With an Errno, the rest describes the work request that was refused.
type Notice struct {
	Handle, Errno        uint32
	ID, Length           uint64
	SGEs, Opcode, Inline uint32
	_                    uint32
}

// DestroyedBit is set in the handle of a destroyed object whose memory the preloaded library keeps.
const DestroyedBit = 1 << 31
