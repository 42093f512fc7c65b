package qp

// EventKind is a kind of asynchronous event, as ibv_event_type is.
type EventKind uint8

// The events.
const (
	EventCQOverflow     EventKind = 0  // a completion found its CQ full
	EventFatal          EventKind = 1  // the QP went to Error because its CQ overflowed
	EventRequestError   EventKind = 2  // the QP went to Error on an invalid request from its peer
	EventAccessError    EventKind = 3  // the QP went to Error on a request that broke memory protection
	EventEstablished    EventKind = 4  // the first packet reached a QP in RTR
	EventSQDrained      EventKind = 5  // a QP in SQD has nothing outstanding
	EventDeviceFatal    EventKind = 8  // the device has been removed, and its QPs are in Error
	EventPortActive     EventKind = 9  // packets can be sent again
	EventPortError      EventKind = 10 // the port has gone down
	EventSRQLimit       EventKind = 15 // an SRQ holds fewer receives than its limit
	EventLastWQEReached EventKind = 16 // a failed QP will take no more receives from its SRQ
	EventGIDChange      EventKind = 18 // the device's address has left its interface, or returned
)

var eventNames = map[EventKind]string{
	EventCQOverflow: "CQ overflow", EventFatal: "QP fatal error", EventRequestError: "QP request error",
	EventAccessError: "QP access error", EventEstablished: "communication established", EventSQDrained: "send queue drained",
	EventPortActive: "port active", EventPortError: "port error", EventSRQLimit: "SRQ limit reached", EventLastWQEReached: "last WQE reached",
	EventDeviceFatal: "device fatal error", EventGIDChange: "GID table change",
}

func (k EventKind) String() string { return nameOf(eventNames, k) }
