package ring

import (
	"bytes"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestQueueKeepsEachProducersOrder(t *testing.T) {
	const producers, each = 4, 6000
	q := NewQueue[[2]int](7)
	var wg sync.WaitGroup
	for p := range producers {
		wg.Go(func() {
			for i := 0; i < each; runtime.Gosched() {
				first, ok := q.Reserve(3)
				for ticket := first; ok && ticket < first+3; ticket, i = ticket+1, i+1 {
					*q.Entry(ticket) = [2]int{p, i}
					q.Publish(ticket)
				}
			}
		})
	}
	var next [producers]int
	for n := 0; n < producers*each; runtime.Gosched() {
		for entry := q.Oldest(); entry != nil; entry, n = q.Oldest(), n+1 {
			require.LessOrEqual(t, q.Len(), 7)
			require.Equal(t, next[entry[0]], entry[1])
			next[entry[0]]++
			q.Pop()
		}
	}
	wg.Wait()
}

func TestBytesIsAQueue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 100
		r := NewBytes(size)
		var model [][]byte
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				b := rapid.SliceOfN(rapid.Byte(), 1, size/3).Draw(t, "bytes")
				if r.Push(b) {
					model = append(model, bytes.Clone(b))
				} else {
					require.NotEmpty(t, model, "an empty queue has room")
				}
			},
			"pop": func(t *rapid.T) {
				if got := r.Next(); len(model) == 0 {
					require.Nil(t, got)
				} else {
					require.Equal(t, model[0], got)
					model = model[1:]
				}
				r.Release()
			},
		})
	})
}
