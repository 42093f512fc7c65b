package engine

// Recovery says how a device's RC queue pairs deal with loss.
type Recovery uint8

// The ways.
const (
	RecoveryDefault Recovery = iota // fast, unless a test may be counting on the timers
	RecoveryFast
	RecoveryClassic
)
