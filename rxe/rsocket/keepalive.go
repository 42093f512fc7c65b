package rsocket

import (
	"math/rand/v2"
	"time"
)

// phase keeps processes whose clocks agree from all probing one server at once.
var phase = rand.N(time.Hour)

// untilProbe returns the wait for the next probe. All of a process's connections
// probe together, since waking the device costs many times more than a probe does.
func untilProbe(period time.Duration) time.Duration {
	now := time.Now().Add(phase)
	return period - now.Sub(now.Truncate(period))
}

// probe sends a request that does nothing. If the peer is gone, its retries run out and the connection fails.
func (c *Conn) probe() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.usable() {
		return
	}
	if c.control+c.out.messages == 0 {
		c.control++
		c.post(keepAlive, nil, 0)
	}
	c.keepAlive.Reset(untilProbe(c.config.KeepAlive))
}
