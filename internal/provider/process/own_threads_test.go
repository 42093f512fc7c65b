//go:build linux && (amd64 || arm64)

package process

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestGateAdmitsAFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(Gate, 2)
		leave := gate.Enter()
		var admitted atomic.Int32
		for range 5 {
			go func() {
				gate.Enter()
				admitted.Add(1)
			}()
		}
		synctest.Wait()
		assert.EqualValues(t, 1, admitted.Load())

		leave()
		leave()
		synctest.Wait()
		assert.EqualValues(t, 2, admitted.Load(), "leaving makes room once")

		time.Sleep(longestStay)
		synctest.Wait()
		assert.EqualValues(t, 4, admitted.Load(), "those that never leave hold up the rest only for a while")

		time.Sleep(3 * longestStay)
		assert.Empty(t, gate)
	})
}
