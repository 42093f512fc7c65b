package agent

import (
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// Each method here forwards its arguments; Verbs says what they mean.

var _ Verbs = (*Client)(nil)

// QueryDevice implements [Verbs].
func (c *Client) QueryDevice() (Device, error) {
	return query[Device](c, "QueryDevice")
}

// AllocPD implements [Verbs].
func (c *Client) AllocPD() (PD, error) {
	return query[PD](c, "AllocPD")
}

// DeallocPD implements [Verbs].
func (c *Client) DeallocPD(pd PD) error {
	return c.call("DeallocPD", nil, pd)
}

// RegMR implements [Verbs].
func (c *Client) RegMR(pd PD, spec MRSpec) (MR, error) {
	return query[MR](c, "RegMR", pd, spec)
}

// ReregMR implements [Verbs].
func (c *Client) ReregMR(mr MRHandle, pd PD, access qp.Access) (MR, error) {
	return query[MR](c, "ReregMR", mr, pd, access)
}

// DeregMR implements [Verbs].
func (c *Client) DeregMR(mr MRHandle) error {
	return c.call("DeregMR", nil, mr)
}

// WriteMemory implements [Verbs].
func (c *Client) WriteMemory(mr MRHandle, offset int, data []byte) error {
	return c.call("WriteMemory", nil, mr, offset, data)
}

// ReadMemory implements [Verbs].
func (c *Client) ReadMemory(mr MRHandle, offset, length int) ([]byte, error) {
	return query[[]byte](c, "ReadMemory", mr, offset, length)
}

// AllocMW implements [Verbs].
func (c *Client) AllocMW(pd PD, kind MWType) (MW, error) {
	return query[MW](c, "AllocMW", pd, kind)
}

// DeallocMW implements [Verbs].
func (c *Client) DeallocMW(mw MWHandle) error {
	return c.call("DeallocMW", nil, mw)
}

// BindMW implements [Verbs].
func (c *Client) BindMW(q QPHandle, wr SendWR) (packet.Key, error) {
	return query[packet.Key](c, "BindMW", q, wr)
}

// CreateCQ implements [Verbs].
func (c *Client) CreateCQ(entries int) (CQ, error) {
	return query[CQ](c, "CreateCQ", entries)
}

// ResizeCQ implements [Verbs].
func (c *Client) ResizeCQ(cq CQ, entries int) error {
	return c.call("ResizeCQ", nil, cq, entries)
}

// DestroyCQ implements [Verbs].
func (c *Client) DestroyCQ(cq CQ) error {
	return c.call("DestroyCQ", nil, cq)
}

// PollCQ implements [Verbs].
func (c *Client) PollCQ(cq CQ, count int, wait time.Duration) ([]qp.Completion, error) {
	return query[[]qp.Completion](c, "PollCQ", cq, count, wait)
}

// ReqNotifyCQ implements [Verbs].
func (c *Client) ReqNotifyCQ(cq CQ, solicitedOnly bool) error {
	return c.call("ReqNotifyCQ", nil, cq, solicitedOnly)
}

// GetCQEvent implements [Verbs].
func (c *Client) GetCQEvent(cq CQ, wait time.Duration) (bool, error) {
	return query[bool](c, "GetCQEvent", cq, wait)
}

// CreateSRQ implements [Verbs].
func (c *Client) CreateSRQ(pd PD, attr SRQAttr) (SRQ, error) {
	return query[SRQ](c, "CreateSRQ", pd, attr)
}

// ModifySRQ implements [Verbs].
func (c *Client) ModifySRQ(srq SRQ, attr SRQAttr, mask SRQMask) error {
	return c.call("ModifySRQ", nil, srq, attr, mask)
}

// QuerySRQ implements [Verbs].
func (c *Client) QuerySRQ(srq SRQ) (SRQAttr, error) {
	return query[SRQAttr](c, "QuerySRQ", srq)
}

// DestroySRQ implements [Verbs].
func (c *Client) DestroySRQ(srq SRQ) error {
	return c.call("DestroySRQ", nil, srq)
}

// PostSRQRecv implements [Verbs].
func (c *Client) PostSRQRecv(srq SRQ, wrs []RecvWR) error {
	return c.call("PostSRQRecv", nil, srq, wrs)
}

// CreateAH implements [Verbs].
func (c *Client) CreateAH(pd PD, path qp.Path) (AH, error) {
	return query[AH](c, "CreateAH", pd, path)
}

// DestroyAH implements [Verbs].
func (c *Client) DestroyAH(ah AH) error {
	return c.call("DestroyAH", nil, ah)
}

// AttachMulticast implements [Verbs].
func (c *Client) AttachMulticast(q QPHandle, group netip.Addr) error {
	return c.call("AttachMulticast", nil, q, group)
}

// DetachMulticast implements [Verbs].
func (c *Client) DetachMulticast(q QPHandle, group netip.Addr) error {
	return c.call("DetachMulticast", nil, q, group)
}

// CreateQP implements [Verbs].
func (c *Client) CreateQP(pd PD, spec QPSpec) (QP, error) {
	return query[QP](c, "CreateQP", pd, spec)
}

// ModifyQP implements [Verbs].
func (c *Client) ModifyQP(q QPHandle, attr qp.Attr, mask qp.AttrMask) error {
	return c.call("ModifyQP", nil, q, attr, mask)
}

// QueryQP implements [Verbs].
func (c *Client) QueryQP(q QPHandle) (qp.Attr, error) {
	return query[qp.Attr](c, "QueryQP", q)
}

// DestroyQP implements [Verbs].
func (c *Client) DestroyQP(q QPHandle) error {
	return c.call("DestroyQP", nil, q)
}

// PostSend implements [Verbs].
func (c *Client) PostSend(q QPHandle, wrs []SendWR) error {
	return c.call("PostSend", nil, q, wrs)
}

// PostRecv implements [Verbs].
func (c *Client) PostRecv(q QPHandle, wrs []RecvWR) error {
	return c.call("PostRecv", nil, q, wrs)
}

// GetAsyncEvents implements [Verbs].
func (c *Client) GetAsyncEvents(wait time.Duration) ([]Event, error) {
	return query[[]Event](c, "GetAsyncEvents", wait)
}

// Listen implements [Verbs].
func (c *Client) Listen(addr netip.AddrPort, backlog int) (CMID, error) {
	return query[CMID](c, "Listen", addr, backlog)
}

// Connect implements [Verbs].
func (c *Client) Connect(q QPHandle, local netip.Addr, remote netip.AddrPort, params ConnParams) (CMID, error) {
	return query[CMID](c, "Connect", q, local, remote, params)
}

// Accept implements [Verbs].
func (c *Client) Accept(request CMID, q QPHandle, params ConnParams) error {
	return c.call("Accept", nil, request, q, params)
}

// Reject implements [Verbs].
func (c *Client) Reject(request CMID, privateData []byte) error {
	return c.call("Reject", nil, request, privateData)
}

// Disconnect implements [Verbs].
func (c *Client) Disconnect(id CMID) error {
	return c.call("Disconnect", nil, id)
}

// DestroyCMID implements [Verbs].
func (c *Client) DestroyCMID(id CMID) error {
	return c.call("DestroyCMID", nil, id)
}

// GetCMEvent implements [Verbs].
func (c *Client) GetCMEvent(wait time.Duration) (CMEvent, error) {
	return query[CMEvent](c, "GetCMEvent", wait)
}
