package packet

const (
	dethLen         = 8
	fethLen         = 4
	rethLen         = 16
	atomicETHLen    = 28
	aethLen         = 4
	atomicAckETHLen = 8
	immDtLen        = 4
	iethLen         = 4
	cnpLen          = 16
)

// DETH is the Datagram Extended Transport Header of every UD packet.
type DETH struct {
	layerBytes
	QKey     QKey
	Reserved uint8
	SourceQP QPN
}

func (h *DETH) length() int { return dethLen }

func (h *DETH) decode(b []byte) {
	h.QKey = QKey(be.Uint32(b))
	h.Reserved = b[4]
	h.SourceQP = QPN(be.Uint32(b[4:]) & mask24)
}

func (h *DETH) encode(b []byte) {
	be.PutUint32(b, uint32(h.QKey))
	put8and24(b[4:], h.Reserved, uint32(h.SourceQP))
}

// FETH is the Flush Extended Transport Header: what a FLUSH must reach, and how much.
type FETH struct {
	layerBytes
	Reserved    uint32 // the top 26 bits
	Selectivity FlushSelectivity
	Placement   FlushPlacement
}

func (h *FETH) length() int { return fethLen }

func (h *FETH) decode(b []byte) {
	word := be.Uint32(b)
	h.Reserved = word >> 6
	h.Selectivity = FlushSelectivity(word >> 4 & 3)
	h.Placement = FlushPlacement(word & 0x0f)
}

func (h *FETH) encode(b []byte) {
	be.PutUint32(b, h.Reserved<<6|uint32(h.Selectivity&3)<<4|uint32(h.Placement&0x0f))
}

// FlushPlacement is the set of places that flushed data must have reached.
type FlushPlacement uint8

// The placements.
const (
	FlushGlobal     FlushPlacement = 1 << iota // visible to every reader
	FlushPersistent                            // safe from a loss of power
)

// FlushSelectivity says how much of a region a FLUSH covers.
type FlushSelectivity uint8

// The selectivities.
const (
	FlushRange  FlushSelectivity = iota // the range in the RETH
	FlushRegion                         // the whole region
)

// RETH is the RDMA Extended Transport Header: the remote memory that a whole
// READ, WRITE or FLUSH concerns.
type RETH struct {
	layerBytes
	Addr   uint64
	RKey   Key
	Length uint32
}

func (h *RETH) length() int { return rethLen }

func (h *RETH) decode(b []byte) {
	h.Addr = be.Uint64(b)
	h.RKey = Key(be.Uint32(b[8:]))
	h.Length = be.Uint32(b[12:])
}

func (h *RETH) encode(b []byte) {
	be.PutUint64(b, h.Addr)
	be.PutUint32(b[8:], uint32(h.RKey))
	be.PutUint32(b[12:], h.Length)
}

// AtomicETH is the Atomic Extended Transport Header: a remote word and the operands.
type AtomicETH struct {
	layerBytes
	Addr    uint64
	RKey    Key
	SwapAdd uint64 // the value to store, or to add
	Compare uint64
}

func (h *AtomicETH) length() int { return atomicETHLen }

func (h *AtomicETH) decode(b []byte) {
	h.Addr = be.Uint64(b)
	h.RKey = Key(be.Uint32(b[8:]))
	h.SwapAdd = be.Uint64(b[12:])
	h.Compare = be.Uint64(b[20:])
}

func (h *AtomicETH) encode(b []byte) {
	be.PutUint64(b, h.Addr)
	be.PutUint32(b[8:], uint32(h.RKey))
	be.PutUint64(b[12:], h.SwapAdd)
	be.PutUint64(b[20:], h.Compare)
}

// AETH is the ACK Extended Transport Header: an ACK or a NAK, and the responder's message count.
type AETH struct {
	layerBytes
	Syndrome Syndrome
	MSN      MSN
}

func (h *AETH) length() int { return aethLen }

func (h *AETH) decode(b []byte) {
	h.Syndrome = Syndrome(b[0])
	h.MSN = MSN(be.Uint32(b) & mask24)
}

func (h *AETH) encode(b []byte) { put8and24(b, byte(h.Syndrome), uint32(h.MSN)) }

// AtomicAckETH carries the value that an atomic found in the remote word.
type AtomicAckETH struct {
	layerBytes
	Original uint64
}

func (h *AtomicAckETH) length() int { return atomicAckETHLen }

func (h *AtomicAckETH) decode(b []byte) { h.Original = be.Uint64(b) }

func (h *AtomicAckETH) encode(b []byte) { be.PutUint64(b, h.Original) }

// ImmDt is immediate data: four bytes delivered in the receiver's completion.
type ImmDt struct {
	layerBytes
	Value uint32
}

func (h *ImmDt) length() int { return immDtLen }

func (h *ImmDt) decode(b []byte) { h.Value = be.Uint32(b) }

func (h *ImmDt) encode(b []byte) { be.PutUint32(b, h.Value) }

// IETH is the Invalidate Extended Transport Header: a key for the receiver to revoke.
type IETH struct {
	layerBytes
	RKey Key
}

func (h *IETH) length() int { return iethLen }

func (h *IETH) decode(b []byte) { h.RKey = Key(be.Uint32(b)) }

func (h *IETH) encode(b []byte) { be.PutUint32(b, uint32(h.RKey)) }

// CNP is the body of a congestion notification packet. Its arrival is the whole message.
type CNP struct {
	layerBytes
	Reserved [cnpLen]byte
}

func (h *CNP) length() int { return cnpLen }

func (h *CNP) decode(b []byte) { copy(h.Reserved[:], b) }

func (h *CNP) encode(b []byte) { copy(b, h.Reserved[:]) }
