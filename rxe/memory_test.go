package rxe_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
)

func writeTo(at rxe.Remote, text string) rxe.SendWR {
	return rxe.SendWR{Op: rxe.OpWrite, Inline: []byte(text), Remote: at}
}

func TestWindowsGrantOnlyWhatTheyAreBoundTo(t *testing.T) {
	type scene struct {
		a, b    *host
		mw      *rxe.MW
		binding *rxe.Binding
	}
	bind := func(b *host, binding *rxe.Binding) { b.Do(rxe.SendWR{Op: rxe.OpBindWindow, Binding: binding}) }
	for name, c := range map[string]struct {
		kind rxe.WindowType
		then func(*scene) rxe.SendWR
	}{
		"outside the window": {rxe.WindowType1, func(s *scene) rxe.SendWR { return writeTo(s.binding.Remote().Add(13), "four") }},
		"another right": {rxe.WindowType1, func(s *scene) rxe.SendWR {
			return rxe.SendWR{Op: rxe.OpRead, SGEs: s.a.SGEs(0, 1), Remote: s.binding.Remote()}
		}},
		"old key": {rxe.WindowType1, func(s *scene) rxe.SendWR {
			bind(s.b, s.mw.Binding(s.b.MR.SGE(16, 16), rxe.RemoteWrite))
			return writeTo(s.binding.Remote(), "x")
		}},
		"unbound": {rxe.WindowType1, func(s *scene) rxe.SendWR {
			bind(s.b, s.mw.Binding(rxe.SGE{}, 0))
			require.NoError(t, s.b.MR.Close())
			return writeTo(s.binding.Remote(), "x")
		}},
		"invalidated locally": {rxe.WindowType2, func(s *scene) rxe.SendWR {
			s.b.Do(rxe.SendWR{Op: rxe.OpLocalInvalidate, Invalidate: s.binding.Remote().Key})
			return writeTo(s.binding.Remote(), "x")
		}},
		"invalidated from another QP": {rxe.WindowType2, func(s *scene) rxe.SendWR {
			s.b.QP = s.b.NewQP(rxe.QPConfig{})
			rxetest.Connect(t, s.a.NewQP(rxe.QPConfig{}), s.b.QP)
			s.b.Do(rxe.SendWR{Op: rxe.OpLocalInvalidate, Invalidate: s.binding.Remote().Key})
			return writeTo(s.binding.Remote(), "x")
		}},
		"invalidated by the peer": {rxe.WindowType2, func(s *scene) rxe.SendWR {
			s.b.Receive(1, 0, 0)
			s.a.Do(rxe.SendWR{Op: rxe.OpSendInvalidate, Invalidate: s.binding.Remote().Key})
			require.Equal(t, s.binding.Remote().Key, s.b.Expect(rxe.StatusSuccess).InvalidatedKey)
			return writeTo(s.binding.Remote(), "x")
		}},
		"another QP": {rxe.WindowType2, func(s *scene) rxe.SendWR {
			s.a.QP = s.a.NewQP(rxe.QPConfig{})
			rxetest.Connect(t, s.a.QP, s.b.NewQP(rxe.QPConfig{}))
			return writeTo(s.binding.Remote(), "x")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			_, a, b := simPair(t, 64)
			s := &scene{a: a, b: b, mw: rxetest.Must(b.PD.AllocMW(c.kind))}
			s.binding = s.mw.Binding(b.MR.SGE(16, 16), rxe.RemoteWrite)
			bind(b, s.binding)
			require.ErrorIs(t, b.MR.Close(), rxe.ErrBusy)
			a.Do(writeTo(s.binding.Remote().Add(12), "four"))
			require.Equal(t, "four", string(b.MR.Bytes()[28:32]))
			a.Post(c.then(s))
			a.Expect(rxe.StatusRemoteAccessError)
		})
	}
}

func TestRefusedBinds(t *testing.T) {
	for name, wrs := range map[string]func(*host) []rxe.SendWR{
		"type 2 twice": func(h *host) []rxe.SendWR {
			mw := rxetest.Must(h.PD.AllocMW(rxe.WindowType2))
			h.Do(rxe.SendWR{Op: rxe.OpBindWindow, Binding: mw.Binding(h.MR.SGE(0, 8), rxe.RemoteRead|rxe.ZeroBased)})
			return []rxe.SendWR{{Op: rxe.OpBindWindow, Binding: mw.Binding(h.MR.SGE(0, 8), rxe.RemoteRead)}}
		},
		"region without BindWindows": func(h *host) []rxe.SendWR {
			mr := rxetest.Must(h.PD.RegMR(make([]byte, 8), 0))
			return []rxe.SendWR{{Op: rxe.OpBindWindow, Binding: rxetest.Must(h.PD.AllocMW(rxe.WindowType1)).Binding(mr.SGE(0, 8), rxe.RemoteRead)}}
		},
		"ordinary region invalidated": func(h *host) []rxe.SendWR {
			return []rxe.SendWR{{Op: rxe.OpLocalInvalidate, Invalidate: h.MR.Key()}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, a, _ := simPair(t, 64)
			a.Post(wrs(a)...)
			a.Expect(rxe.StatusBindError)
		})
	}
}

func TestFastRegistrationJoinsPages(t *testing.T) {
	_, a, b := simPair(t, 64)
	mr, pages := rxetest.Must(b.PD.AllocFastMR()), [][]byte{make([]byte, 3), nil, make([]byte, 9)}
	first := mr.Binding(0x5000, rxetest.AllAccess, pages...)
	b.Do(rxe.SendWR{Op: rxe.OpFastRegister, Binding: first})
	a.Do(writeTo(first.Remote(), "across pages"))
	a.Do(rxe.SendWR{Op: rxe.OpAtomicWrite, Inline: []byte("ACROSS P"), Remote: first.Remote()})
	a.Do(rxe.SendWR{Op: rxe.OpFlush, Remote: first.Remote(), Flush: rxe.Flush{WholeRegion: true}})
	require.Equal(t, "ACROSS Pages", string(pages[0])+string(pages[2]))

	b.Do(rxe.SendWR{Op: rxe.OpLocalInvalidate, Invalidate: first.Remote().Key})
	b.Do(rxe.SendWR{Op: rxe.OpFastRegister, Binding: mr.Binding(0x5000, rxetest.AllAccess, pages...)})
	a.Post(writeTo(first.Remote(), "stale"))
	a.Expect(rxe.StatusRemoteAccessError)
}

func TestRereg(t *testing.T) {
	_, a, b := simPair(t, 8)
	old, fresh := b.MR.Bytes(), make([]byte, 16)
	require.NoError(t, b.MR.Rereg(b.PD, fresh, rxetest.AllAccess))
	a.Do(writeTo(b.MR.Remote(0), "twelve bytes"))
	require.Equal(t, []string{"twelve bytes", "\x00"}, []string{string(fresh[:12]), string(old[:1])})
	other := rxetest.Must(b.AllocPD())
	require.NoError(t, b.MR.Rereg(other, fresh, rxetest.AllAccess))
	require.ErrorIs(t, other.Close(), rxe.ErrBusy)
	a.Post(writeTo(b.MR.Remote(0), "x"))
	a.Expect(rxe.StatusRemoteAccessError)
}
