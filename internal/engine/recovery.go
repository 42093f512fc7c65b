package engine

// Recovery says how a device's RC queue pairs deal with loss.
type Recovery uint8

// The ways.
const (
	RecoveryDefault Recovery = iota // fast, unless a test may be counting on the timers
	RecoveryFast
	RecoveryClassic
)

// isFast reports whether the device uses fast recovery.
func (c *Config) isFast() bool {
	if c.Recovery == RecoveryDefault {
		return !c.stepped() && len(c.Faults.Aimed)+len(c.FaultsIn.Aimed) == 0
	}
	return c.Recovery == RecoveryFast
}

// isFast reports whether the queue pair's requester does. Whoever allows no retry expects a loss to be fatal.
func (q *QP) isFast() bool {
	config := &q.device.config
	return config.isFast() && (config.Recovery == RecoveryFast || q.context.Attr.RetryCount > 0)
}
