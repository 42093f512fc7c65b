package tester

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/packet"
)

// A fullLink loses the packets with one opcode as a full socket does, and tells of that with the next.
type fullLink struct {
	link.Link
	loses packet.Opcode
	lost  int
}

func (l *fullLink) Receive() (kept []link.Datagram) {
	for _, d := range l.Link.Receive() {
		if packet.Opcode(d.Data[0]) == l.loses {
			l.lost++
			continue
		}
		d.Overflowed, l.lost = l.lost, 0
		kept = append(kept, d)
	}
	return kept
}

func TestTheTestersOwnLossIsNoFailure(t *testing.T) {
	t.Parallel()
	read := Case{Name: "read", Script: func(t *T) { t.Connect(packet.RC, MTU(1024)).Do(Read(3000)) }}
	for _, lost := range []packet.Opcode{packet.RCReadResponseMiddle, packet.RCReadResponseLast} {
		t.Run(lost.String(), func(t *testing.T) {
			t.Parallel()
			r := openGorxe(t, Config{})
			r.wire.link = &fullLink{Link: r.wire.link, loses: lost}
			result, err := r.Run(t.Context(), read)
			require.NoError(t, err)
			assert.Equal(t, Unchecked, result.Outcome, "%v", result)
			assert.Contains(t, result.Reason, "net.core.rmem_max")

			// That loss must not withdraw the failure of a later case.
			result, err = r.Run(t.Context(), Case{Name: "later", Script: func(t *T) { t.Fail("this", "that") }})
			require.NoError(t, err)
			assert.Equal(t, Fail, result.Outcome, "%v", result)
		})
	}
}

func TestADeviceThatFloodsTheTesterStillFails(t *testing.T) {
	t.Parallel()
	r := openGorxe(t, Config{})
	mangle(r).fromDevice.edit = onSyndrome(packet.NAKSequence, func(h *hop) { h.copies = 2 * maxInbox })
	result, err := r.Run(t.Context(), caseNamed(t, "responder/gap/one-nak"))
	require.NoError(t, err)
	require.Positive(t, r.wire.overflowed)
	assert.Equal(t, Fail, result.Outcome, "%v", result)
}
