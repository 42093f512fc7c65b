package requester_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
)

const hole = 512

func sendFrom(region *rxetest.Foreign, addr uint64, length uint32) rxe.SendWR {
	return rxe.SendWR{ID: addr, Op: rxe.OpSend, Flags: rxe.Signaled, SGEs: []rxe.SGE{{Addr: addr, Length: length, LKey: region.Key}}}
}

func TestShortRequestsShareOneCopy(t *testing.T) {
	s := newScript(t)
	region := s.RegisterForeign(hole)
	s.Post(sendFrom(region, 0, 8), sendFrom(region, 8, 8), sendFrom(region, 16, 8))
	for i, p := range s.Sent("SEND Only 100", "SEND Only 101", "SEND Only 102") {
		require.Equal(t, region.Bytes[8*i:][:8], p.Payload)
	}
	require.Equal(t, 1, region.Calls)
}

func TestNothingIsSentFromAFailedCopyOn(t *testing.T) {
	for name, last := range map[string]func(*rxetest.Foreign) rxe.SendWR{
		"short": func(f *rxetest.Foreign) rxe.SendWR { return sendFrom(f, 16, 8) },
		"long":  func(f *rxetest.Foreign) rxe.SendWR { return sendFrom(f, 16, 300) },
		"bad key": func(f *rxetest.Foreign) rxe.SendWR {
			wr := sendFrom(f, 16, 8)
			wr.SGEs[0].LKey ^= 1
			return wr
		},
		"READ": func(f *rxetest.Foreign) rxe.SendWR {
			wr := sendFrom(f, 16, 8)
			wr.Op = rxe.OpRead
			return wr
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			region := s.RegisterForeign(hole)
			s.Post(sendFrom(region, 0, 8), sendFrom(region, hole, 8), sendFrom(region, 8, 8), last(region))
			sent := s.Sent("SEND Only 100")
			require.Equal(t, region.Bytes[:8], sent[0].Payload)
			s.Inject(s.Acknowledge(101, packet.Ack))
			s.NoCompletion() // that PSN was never sent
			s.Inject(s.Acknowledge(100, packet.Ack))
			require.Zero(t, s.Expect(rxe.StatusSuccess).ID)
			require.EqualValues(t, hole, s.Expect(rxe.StatusLocalProtectionError).ID)
			s.Expect(rxe.StatusFlushed)
			s.Expect(rxe.StatusFlushed)
			s.Sent()
		})
	}
}
