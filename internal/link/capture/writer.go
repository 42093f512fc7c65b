package capture

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// A Writer saves RoCEv2 packets as a pcap file of Ethernet frames with
// nanosecond times. It is buffered and safe for concurrent use. A full disk must
// not disturb the traffic being recorded, so errors wait for Close.
type Writer struct {
	mu   sync.Mutex
	out  *bufio.Writer // remembers the first error
	head []byte
}

// NewWriter returns a Writer for out. Its Close does not close out.
func NewWriter(out io.Writer) *Writer {
	w := &Writer{out: bufio.NewWriterSize(out, 1<<16)}
	header := le.AppendUint32(nil, pcapNanoseconds)
	header = le.AppendUint16(le.AppendUint16(header, 2), 4) // version
	header = le.AppendUint64(header, 0)                     // unused
	header = le.AppendUint32(header, MaxFrame)
	_, _ = w.out.Write(le.AppendUint32(header, uint32(LinkEthernet)))
	return w
}

// WritePacket records roce, a packet from BTH to ICRC, as it travelled in e.
// A socket does not show MAC addresses, so they are made from the IP addresses.
func (w *Writer) WritePacket(at time.Time, e packet.Envelope, roce []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	etherType := uint16(etherIPv6)
	if e.Dst.Is4() {
		etherType = etherIPv4
	}
	head := append(w.head[:0], make([]byte, pcapRecordLen)...)
	head = be.AppendUint16(appendMAC(appendMAC(head, e.Dst), e.Src), etherType)
	head = e.AppendHeaders(head, len(roce))
	length := uint32(len(head) - pcapRecordLen + len(roce))
	le.PutUint32(head, uint32(at.Unix()))
	le.PutUint32(head[4:], uint32(at.Nanosecond()))
	le.PutUint32(head[8:], length)
	le.PutUint32(head[12:], length)
	w.head = head
	_, _ = w.out.Write(head)
	_, _ = w.out.Write(roce)
}

// Close writes what is buffered and returns the first error of any write.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.out.Flush(); err != nil {
		return fmt.Errorf("write capture: %w", err)
	}
	return nil
}

// Rebuilt reports whether a Writer made the frame around e, going by its MAC addresses.
func (f *Frame) Rebuilt(e *packet.Envelope) bool {
	return f.Link == LinkEthernet && bytes.HasPrefix(f.Data, appendMAC(appendMAC(nil, e.Dst), e.Src))
}

func appendMAC(b []byte, ip netip.Addr) []byte {
	const locallyAdministered = 0x02
	addr := ip.As16()
	return append(append(b, locallyAdministered, 0), addr[12:]...)
}
