package agent

import (
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// Each method here forwards its arguments; Verbs says what they mean.

func (c *client) QueryDevice() (Device, error) { return query[Device](c, "QueryDevice") }

func (c *client) AllocPD() (PD, error) { return query[PD](c, "AllocPD") }

func (c *client) RegMR(pd PD, spec MRSpec) (MR, error) { return query[MR](c, "RegMR", pd, spec) }

func (c *client) ReregMR(mr MRHandle, pd PD, access qp.Access) (MR, error) {
	return query[MR](c, "ReregMR", mr, pd, access)
}

func (c *client) DeregMR(mr MRHandle) error { return c.call("DeregMR", nil, mr) }

func (c *client) WriteMemory(mr MRHandle, offset int, data []byte) error {
	return c.call("WriteMemory", nil, mr, offset, data)
}

func (c *client) ReadMemory(mr MRHandle, offset, length int) ([]byte, error) {
	return query[[]byte](c, "ReadMemory", mr, offset, length)
}

func (c *client) AllocMW(pd PD, kind MWType) (MW, error) { return query[MW](c, "AllocMW", pd, kind) }

func (c *client) BindMW(q QPHandle, wr SendWR) (packet.Key, error) {
	return query[packet.Key](c, "BindMW", q, wr)
}

func (c *client) CreateCQ(entries int) (CQ, error) { return query[CQ](c, "CreateCQ", entries) }

func (c *client) PollCQ(cq CQ, count int, wait time.Duration) ([]qp.Completion, error) {
	return query[[]qp.Completion](c, "PollCQ", cq, count, wait)
}

func (c *client) ReqNotifyCQ(cq CQ, solicitedOnly bool) error {
	return c.call("ReqNotifyCQ", nil, cq, solicitedOnly)
}

func (c *client) GetCQEvent(cq CQ, wait time.Duration) (bool, error) {
	return query[bool](c, "GetCQEvent", cq, wait)
}

func (c *client) CreateSRQ(pd PD, attr SRQAttr) (SRQ, error) {
	return query[SRQ](c, "CreateSRQ", pd, attr)
}

func (c *client) ModifySRQ(srq SRQ, attr SRQAttr, mask SRQMask) error {
	return c.call("ModifySRQ", nil, srq, attr, mask)
}

func (c *client) PostSRQRecv(srq SRQ, wrs []RecvWR) error {
	return c.call("PostSRQRecv", nil, srq, wrs)
}

func (c *client) CreateAH(pd PD, path qp.Path) (AH, error) { return query[AH](c, "CreateAH", pd, path) }

func (c *client) AttachMulticast(q QPHandle, group netip.Addr) error {
	return c.call("AttachMulticast", nil, q, group)
}

func (c *client) DetachMulticast(q QPHandle, group netip.Addr) error {
	return c.call("DetachMulticast", nil, q, group)
}

func (c *client) CreateQP(pd PD, spec QPSpec) (QP, error) { return query[QP](c, "CreateQP", pd, spec) }

func (c *client) ModifyQP(q QPHandle, attr qp.Attr, mask qp.AttrMask) error {
	return c.call("ModifyQP", nil, q, attr, mask)
}

func (c *client) QueryQP(q QPHandle) (qp.Attr, error) { return query[qp.Attr](c, "QueryQP", q) }

func (c *client) DestroyQP(q QPHandle) error { return c.call("DestroyQP", nil, q) }

func (c *client) PostSend(q QPHandle, wrs []SendWR) error { return c.call("PostSend", nil, q, wrs) }

func (c *client) PostRecv(q QPHandle, wrs []RecvWR) error { return c.call("PostRecv", nil, q, wrs) }

func (c *client) GetAsyncEvents(wait time.Duration) ([]Event, error) {
	return query[[]Event](c, "GetAsyncEvents", wait)
}

func (c *client) Listen(addr netip.AddrPort, backlog int) (CMID, error) {
	return query[CMID](c, "Listen", addr, backlog)
}

func (c *client) Connect(q QPHandle, local netip.Addr, remote netip.AddrPort, params ConnParams) (CMID, error) {
	return query[CMID](c, "Connect", q, local, remote, params)
}

func (c *client) Accept(request CMID, q QPHandle, params ConnParams) error {
	return c.call("Accept", nil, request, q, params)
}

func (c *client) Reject(request CMID, privateData []byte) error {
	return c.call("Reject", nil, request, privateData)
}

func (c *client) Disconnect(id CMID) error { return c.call("Disconnect", nil, id) }

func (c *client) GetCMEvent(wait time.Duration) (CMEvent, error) {
	return query[CMEvent](c, "GetCMEvent", wait)
}
