package cm

import (
	"cmp"
	"errors"
	"net/netip"

	core "github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/rxe"
)

// The most private data that each message holds, in bytes.
const (
	MaxDialData   = core.MaxConnectData
	MaxAcceptData = core.MaxAcceptData
	MaxRejectData = core.MaxRejectData
	MaxLookupData = core.MaxLookupData
	MaxAnswerData = core.MaxLookupReplyData // to a lookup, whether yes or no
)

// None stands for zero in the fields of Config where 0 means the default.
const None = -1

// Config describes one side of a connection. The zero Config is ready to use.
type Config struct {
	// QP describes the connection's queue pair, RC or UC. If SendCQ is nil, each
	// connection gets a CQ of its own, as large as both its queues.
	QP rxe.QPConfig

	// PrivateData goes to the peer with the request, or with the acceptance.
	PrivateData []byte

	// Prepare, if set, is called for each new connection before the peer can
	// send, to post receives and register memory. If it returns private data,
	// that is sent instead of PrivateData; if it returns an error, there is no
	// connection.
	//
	// A listener calls it in the background, maybe for several requests at
	// once. It can look at PeerData and RemoteAddr, and return a *RejectError to
	// tell the peer why not.
	Prepare func(c *Conn) (privateData []byte, err error)

	// InitiatorDepth is how many READs and atomics this side would like to have
	// outstanding, and ResponderDepth how many it will serve at once. Each
	// direction gets the lower of its two numbers. 16 if 0.
	InitiatorDepth, ResponderDepth int
	// RetryCount is how often both sides resend a packet that is not
	// acknowledged. Only the dialer's value counts. 7, the most, if 0.
	RetryCount int
	// RNRRetry is how often the peer resends a message that finds no receive
	// posted here. 7, which means for ever, if 0.
	RNRRetry int

	// LocalAddr picks one of the device's addresses. If it is not set, a listener
	// takes them all, and a dialer takes the one most like the peer's.
	LocalAddr netip.Addr
	// MTU lowers the path MTU from the most that the device allows.
	MTU int
	// TrafficClass marks the packets of both sides. Only the dialer's value counts. The device's if 0.
	TrafficClass uint8
	// Adjust, if set, may change this side's attributes once the handshake has
	// settled them. The peer is not told. It may be called twice for one
	// connection, and must not call this package.
	Adjust func(*rxe.Attr)

	// Backlog is how many connections may be waiting for Accept, from 1 to 1024;
	// 128 if 0. Further requests are ignored, and their senders try again.
	Backlog int
}

const (
	defaultDepth   = 16 // NICs allow at least this, and some programs adopt the peer's number unchecked
	defaultBacklog = 128
	maxRetryCount  = 7

	// responseTimeout is a quarter of the kernel's, so a lost message costs 1.1 s and a dead peer 17 s.
	responseTimeout mad.Timeout = 18
)

func (c *Config) check(maxData int) error {
	problems := []error{
		core.CheckPrivateData(c.PrivateData, maxData),
		errs.Within("InitiatorDepth", c.InitiatorDepth, None, rxe.MaxReadDepth),
		errs.Within("ResponderDepth", c.ResponderDepth, None, rxe.MaxReadDepth),
		errs.Within("RetryCount", c.RetryCount, None, maxRetryCount),
		errs.Within("RNRRetry", c.RNRRetry, None, maxRetryCount),
		errs.Within("Backlog", c.Backlog, 0, core.MaxBacklog),
	}
	if c.QP.Type == rxe.UD {
		problems = append(problems, errs.Invalidf("QP.Type is UD, which has no connections; use Announce and Lookup"))
	}
	if mad.MTUOf(c.MTU).Bytes() != c.MTU {
		problems = append(problems, errs.Invalidf("MTU is %d; it must be 256, 512, 1024, 2048 or 4096, or 0 for the largest", c.MTU))
	}
	return errors.Join(problems...)
}

func orDefault(value, def int) uint8 { return uint8(max(cmp.Or(value, def), 0)) }

func (c *Config) params() core.Params {
	return core.Params{
		InitiatorDepth: orDefault(c.InitiatorDepth, defaultDepth), ResponderResources: orDefault(c.ResponderDepth, defaultDepth),
		RetryCount: orDefault(c.RetryCount, maxRetryCount), RNRRetryCount: orDefault(c.RNRRetry, maxRetryCount),
		PrivateData: c.PrivateData, SRQ: c.QP.SRQ != nil,
	}
}

func (c *Config) newEndpoint(m *core.Machine, handler func(core.Event)) (*core.Endpoint, error) {
	space := mad.PortSpaceTCP
	switch c.QP.Type {
	case rxe.UC: // librdmacm offers UC in no other space
		space = mad.PortSpaceIB
	case rxe.UD:
		space = mad.PortSpaceUDP
	}
	e, err := m.NewEndpoint(space, cmp.Or(c.QP.Type, rxe.RC).Transport(), handler)
	if err == nil {
		e.Options = core.Options{TrafficClass: c.TrafficClass, MTU: c.MTU, ResponseTimeout: responseTimeout}
	}
	return e, err
}
