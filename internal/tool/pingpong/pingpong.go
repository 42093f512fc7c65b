// Package pingpong is a peer for rdma-core's ibv_rc_pingpong, ibv_uc_pingpong and
// ibv_ud_pingpong. Two programs swap addresses over TCP, and then the server
// sends each of the client's messages back.
package pingpong

import (
	"errors"
	"fmt"
	"time"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
)

// qkey is the one that ibv_ud_pingpong uses.
const qkey = 0x11111111

// Config holds the settings. Both sides need the same Type, Size, MTU and Iterations.
type Config struct {
	Type       rxe.QPType
	Size       int
	MTU        int // the path MTU; UD has none
	Iterations int
	RxDepth    int  // receives to keep posted
	Events     bool // sleep rather than poll
	Check      bool // verify the data
	Timeout    qp.Timeout
	Idle       time.Duration // give up after this long without a packet; 0 is never
}

// A Player is one side. Call Dial or Accept, and then Play. Closing the device frees it.
type Player struct {
	Local, Remote Address

	config Config
	client bool
	device *rxe.Device
	pd     *rxe.PD
	cq     *rxe.CQ
	qp     *rxe.QP
	to     rxe.Datagram // UD only

	// Two buffers, so that a message can arrive while the last may still be resent.
	buffers [2]*rxe.MR
	header  int // bytes ahead of the data in each: UD's GRH area
	posted  int // receives so far
}

// New prepares a QP with its receives posted.
func New(device *rxe.Device, config Config) (_ *Player, err error) {
	p := &Player{config: config, device: device}
	if config.Type == rxe.UD {
		p.header = rxe.GRHLen
	}
	if err = p.checkMTU(); err != nil {
		return nil, err
	}
	if p.pd, err = device.AllocPD(); err != nil {
		return nil, err
	}
	if p.cq, err = device.CreateCQ(min(config.RxDepth+1, rxe.MaxCQEntries)); err != nil {
		return nil, err
	}
	p.qp, err = p.pd.CreateQP(rxe.QPConfig{
		Type: config.Type, SendCQ: p.cq, SignalAll: true,
		Capacity: rxe.Capacity{SendWRs: 2, RecvWRs: config.RxDepth, SendSGEs: 1, RecvSGEs: 1},
	})
	if err != nil {
		return nil, err
	}
	for i := range p.buffers {
		if p.buffers[i], err = p.pd.RegMR(make([]byte, p.header+config.Size), rxe.LocalWrite); err != nil {
			return nil, err
		}
	}
	endpoint := p.qp.Endpoint()
	p.Local = Address{QPN: endpoint.QPN, PSN: endpoint.PSN, GID: endpoint.Addr}
	return p, p.qp.Init()
}

// checkMTU refuses now what the QP would refuse only once a peer had connected.
func (p *Player) checkMTU() error {
	flag, want, most := "-m", p.config.MTU, p.device.Info().MTU
	if p.config.Type == rxe.UD {
		flag = "-s"
		want = p.config.Size
	}
	if want <= most {
		return nil
	}
	if bridge.Engine(p.device).Info().Stream != nil {
		return fmt.Errorf("%w: %s %d does not fit the link; use %[2]s %[4]d on both sides, or raise the link's option mtu=", rxe.ErrMTU, flag, want, most)
	}
	nic, err := link.InterfaceOf(p.device.Addr())
	if err != nil {
		return err
	}
	return fmt.Errorf("%w: %s %d does not fit %s, whose MTU is %d; use %[2]s %[6]d on both sides, or raise the MTU of the whole link (`ip link set %[4]s mtu 4200`)",
		rxe.ErrMTU, flag, want, nic.Name, nic.MTU, most)
}

// connect aims the QP at Remote and posts the receives.
func (p *Player) connect() (err error) {
	for range p.config.RxDepth {
		if err := p.postReceive(); err != nil {
			return err
		}
	}
	if p.config.Type == rxe.UD {
		p.to = rxe.Datagram{QPN: p.Remote.QPN, QKey: qkey}
		p.to.AH, err = p.pd.CreateAH(rxe.Path{Dest: p.Remote.GID})
		return errors.Join(err, p.qp.Activate(qkey))
	}
	return p.qp.Connect(rxe.Endpoint{Addr: p.Remote.GID, QPN: p.Remote.QPN, PSN: p.Remote.PSN}, func(a *rxe.Attr) {
		a.PathMTU = p.config.MTU
		a.Timeout = p.config.Timeout
		a.Access = 0
	})
}
