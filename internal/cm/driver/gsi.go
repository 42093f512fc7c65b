package driver

import (
	"sync"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/protection"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// A MAD comes in through QP1's completions:
//  1. Push parses it, inside one of the device's tasks, and handOver leaves it in the inbox.
//  2. emptyInbox gives it to the Machine, outside the task and under the Service's lock.
//  3. send posts the Machine's answers to QP1.

const (
	queueDepth = 256
	slotLen    = packet.GRHLen + mad.Len
	// All receives share one more buffer, for the excess of a packet too long to be a MAD.
	spillOffset = queueDepth * slotLen
	// maxInbox is how many arrivals can wait for the Service. Senders repeat the rest.
	maxInbox = 4096
)

// gsi is QP1, the general services interface, of one device.
type gsi struct {
	device  *engine.Device
	service *Service
	qp      *engine.QP
	sends   *work.Sends
	recvs   *work.Recvs
	buffers []byte
	key     packet.Key

	// The device's tasks cannot wait for the Service's lock, whose holder may
	// be waiting for them. They leave what arrives here.
	mu    sync.Mutex
	inbox []func(*cm.Machine)
}

func newGSI(device *engine.Device) *gsi {
	return &gsi{
		device: device, sends: work.NewSends(queueDepth), recvs: work.NewRecvs(queueDepth),
		buffers: make([]byte, spillOffset+packet.MaxPayloadLen),
	}
}

func (g *gsi) start() error {
	device := g.device
	domain := new(protection.Domain)
	space := memory.NewSlices(g.buffers)
	region, err := device.Register(domain, memory.Extent{Place: memory.Place{Space: space}, Length: space.Len(), Access: qp.LocalWrite})
	if err != nil {
		return err
	}
	g.key = region.Key
	for slot := range uint64(queueDepth) {
		g.postRecv(slot)
	}
	if err := g.createQP(domain); err != nil {
		_ = device.Deregister(region) // it fails only on a closed device, which has freed it
		return err
	}
	return device.WatchEstablished(func(qpn packet.QPN) {
		g.handOver(func(m *cm.Machine) { m.HandleFirstPacket(device.GUID(), qpn) })
	})
}

func (g *gsi) createQP(domain *protection.Domain) error {
	cq, err := g.device.CreateCQ(engine.CQConfig{Sink: g})
	if err != nil {
		return err
	}
	g.qp, err = g.device.CreateQP(engine.QPConfig{
		Type: qp.GSI, Domain: domain, SendQueue: g.sends, RecvQueue: g.recvs, SendCQ: cq, RecvCQ: cq,
		Capacity: qp.Capacity{SendWRs: queueDepth, RecvWRs: queueDepth, RecvSGEs: 2, InlineLen: mad.Len},
	})
	if err != nil {
		return err
	}
	return g.qp.Modify(engine.Steps(qp.GSI, qp.Attr{Port: 1}, qp.Reset, qp.RTS)...)
}

func (g *gsi) postRecv(slot uint64) {
	queue, ticket := g.recvs.Reserve(1) // there are no more slots than the queue holds
	recv := queue.Entry(ticket)
	recv.ID = slot
	recv.SGEs = append(recv.SGEs[:0],
		qp.SGE{Addr: slot * slotLen, Length: slotLen, LKey: g.key},
		qp.SGE{Addr: spillOffset, Length: packet.MaxPayloadLen, LKey: g.key})
	queue.Publish(ticket)
}

// Push takes QP1's completions, inside a task.
func (g *gsi) Push(c *qp.Completion) bool {
	if c.Op != qp.Recv || c.Status != qp.Success {
		return true
	}
	defer g.postRecv(c.ID)
	d, err := parseDatagram(g.buffers[c.ID*slotLen:], int(c.Length))
	if err != nil {
		g.device.Note(trace.Event{Kind: trace.DropMAD, QPN: packet.GSIQPN, Detail: err.Error()})
		return true
	}
	g.handOver(func(*cm.Machine) { g.service.handle(d) })
	return true
}

// parseDatagram reads a receive of n bytes. If n is more than a slot holds, the slice runs into the next slots, but
// mad.Parse refuses it by its length alone.
func parseDatagram(buffer []byte, n int) (cm.Datagram, error) {
	envelope, err := packet.ParseGRH(buffer)
	if err != nil {
		return cm.Datagram{}, err
	}
	m, err := mad.Parse(buffer[packet.GRHLen:n])
	return cm.Datagram{Local: envelope.Dst, Remote: envelope.Src, TrafficClass: envelope.TrafficClass, MAD: m}, err
}

func (g *gsi) handOver(arrival func(*cm.Machine)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.inbox) == 0 {
		g.device.Clock().AfterFunc(0, g.emptyInbox)
	}
	if len(g.inbox) < maxInbox {
		g.inbox = append(g.inbox, arrival)
	}
}

func (g *gsi) emptyInbox() {
	// Taking them under the Service's lock keeps them in order.
	g.service.Run(func() {
		g.mu.Lock()
		arrivals := g.inbox
		g.inbox = nil
		g.mu.Unlock()
		for _, arrive := range arrivals {
			arrive(g.service.machine)
			g.service.deliver() // so that the owner has acted on one message before the next
		}
	})
}

func (g *gsi) send(d cm.Datagram) {
	route, err := g.device.Route(DevicePath(g.device, cm.Path{Local: d.Local, Remote: d.Remote, TrafficClass: d.TrafficClass}))
	if err != nil {
		g.device.Note(trace.Event{Kind: trace.SendError, QPN: packet.GSIQPN, Value: 1, Detail: err.Error()})
		return
	}
	if g.sends.Len() == queueDepth {
		g.flush()
	}
	ticket, ok := g.sends.Reserve(1)
	if !ok {
		return
	}
	send := g.sends.Entry(ticket)
	*send = work.Send{
		Op: qp.Send, IsInline: true, Inline: d.MAD.Append(send.Inline[:0]),
		Route: route, DestQPN: packet.GSIQPN, QKey: packet.GSIQKey,
	}
	g.sends.Publish(ticket)
	g.qp.RingSend()
}

// flush returns once what is queued has been sent. A control verb waits for the requester task and
// then sends one burst, so this repeats one that changes nothing. That fails only on a device that has gone.
func (g *gsi) flush() {
	var err error
	for g.sends.Len() > 0 && err == nil {
		err = g.qp.Modify(qp.Change{Attr: qp.Attr{State: qp.RTS}, Mask: qp.AttrState})
	}
}

// Close implements engine.Service.
func (g *gsi) Close() {
	g.service.Run(g.service.machine.Close)
	g.flush()
}
