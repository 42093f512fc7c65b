package learn

import (
	"errors"
	"slices"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

const windowSize = 64

var windowsLesson = &Lesson{
	Name: "windows", Title: "Memory windows and invalidation", knobs: usualKnobs,
	intro: []string{
		"A region's key works until the region is deregistered, which takes a slow call to the kernel. So a program that wants " +
			"to open a buffer for one transfer uses a memory window: a second key, to part of a region, which a work request can " +
			"bind and a packet can revoke.",
		"Here the server opens 64 bytes for one WRITE. The client writes, and then says “done” with a SEND that also " +
			"invalidates the key.",
	},
	terms: []ladder.Term{
		{Name: "memory window, bind", Pattern: "memory windows?|bind(?: window)?", Meaning: "A key of its own for part of a region. Binding gives it a range, rights and a fresh key, and sends no packet."},
		{Name: "invalidate", Pattern: "invalidat(?:es?|ed|ion)|Inv", Meaning: "To revoke a key. A SEND with invalidate has the receiving device do so before it reports the message."},
	},
	moral: "By the time that the server saw “done”, the key was dead, so the data could not change while the server checked it. " +
		"NFS and other storage protocols revoke a key after each transfer in the same way. The late WRITE was refused, and that ended the " +
		"connection.",
	tries: []string{
		"Choose the SEND, and find the key that it revokes among its headers.",
	},
	challenge: challenge{
		task: "Make the first WRITE reach the server again after the key has been invalidated, and see whether it is refused.",
		hint: "The client must hear nothing of the WRITE, and the SEND's ACK covers the WRITE too.",
		met: func(r *Run) bool {
			revoked := slices.IndexFunc(r.events, func(e trace.Event) bool { return e.Kind == trace.RecvCompleted })
			return revoked >= 0 && slices.ContainsFunc(r.events[revoked:], func(e trace.Event) bool {
				return e.Kind == trace.DuplicateRequest && e.PSN == r.packets[0].psn
			})
		},
	},
	script: func(s *stage) {
		s.ready(rxe.RC)
		region, errRegion := s.server.pd.RegMRAt(make([]byte, regionSize), rxe.LocalWrite|rxe.BindWindows, 2*regionAddr)
		window, errWindow := s.server.pd.AllocMW(rxe.WindowType2)
		s.check(errors.Join(errRegion, errWindow))
		if s.err != nil {
			return
		}
		s.heading("Opening the window")
		s.calls(s.server, allocMWCall, "registers a region that no peer may use, and makes a memory window")
		binding := window.Binding(region.SGE(0, windowSize), rxe.RemoteWrite)
		s.post(s.server, rxe.SendWR{Op: rxe.OpBindWindow, Binding: binding})
		s.settle()
		s.receive(1)
		s.say(s.server, "tells the client the key, %v", binding.Remote().Key)

		s.heading("Using it, and closing it")
		const data = "the data"
		write := s.text(rxe.OpWrite, data)
		write.Remote = binding.Remote()
		done := rxe.SendWR{Op: rxe.OpSendInvalidate, Invalidate: binding.Remote().Key}
		done.SGEs = []rxe.SGE{s.client.mr.SGE(len(data), copy(s.client.mr.Bytes()[len(data):], "done"))}
		s.do(write, done)

		s.heading("Too late")
		copy(s.client.mr.Bytes(), "scribble")
		s.do(write)
		s.say(s.server, "the region holds %q", region.Bytes()[:len(data)])
	},
}
