package fault_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

func ExampleParse() {
	spec, err := fault.Parse("loss=1%,seed=7,drop=write:3")
	fmt.Println(spec.Loss, spec.Seed, spec.Aimed[0].Op, spec.Aimed[0].Nth, err)
	// Output: 0.01 7 WRITE 3 <nil>
}

func TestParse(t *testing.T) {
	spec, err := fault.Parse(" Loss = 2 % ,dup=0.5, reorder=100%,corrupt=0,delay=2ms,jitter=1us,cut=2s,dup=ACK:2,corrupt=any:9,")
	require.NoError(t, err)
	require.Equal(t, fault.Spec{
		Loss: 0.02, Duplicate: 0.5, Reorder: 1, Delay: 2 * time.Millisecond, Jitter: time.Microsecond, CutAfter: 2 * time.Second,
		Aimed: []fault.Aim{{Action: fault.Duplicate, Op: packet.OpAck, Nth: 2}, {Action: fault.Corrupt, Nth: 9}},
	}, spec)

	for text, says := range map[string]string{
		"los=1%": "the settings are", "loss": "such as 1%", "loss=1": "such as 1%", "loss=101%": "0% to 100%", "loss=NaN": "0% to 100%",
		"loss=1,5%": "such as 1%", "loss=1%,drop=2%": "set twice", "delay=2": "with its unit", "delay=-1s": "negative", "delay=1h": "more than 1m",
		"seed=x": "whole number", "drop=write:0": "counted from 1", "drop=wrote:1": "any, send, write",
		"up=1s": "earlier down", "down=2s,up=2s": "earlier down", "down=2s,up=0s": "earlier down", "down=-1s": "negative",
		"fatal=": "with its unit", "up=write:3": "with its unit", "down=write": "such as write:300", "down=write:0": "counted from 1",
		"fail=sned:1": `did you mean "send"`, "fail=ack:1": "choose from any, send", "fail=send": "counted from 1", "fail=send:1:SUCCESS": "not the status of a failure",
		"fail=send:1:RETRY_EX_ERR": `did you mean "RETRY_EXC_ERR"`, "fail=ibv_reg_mr:1": "gorxe run", "down=2s,fatal=1s": "never comes back", "down=1s,up=3s,fatal=2s": "never comes back",
	} {
		_, err := fault.Parse(text)
		require.ErrorIs(t, err, fault.ErrSpec, text)
		require.ErrorContains(t, err, says, text)
	}
}

func TestParseFailuresOfADevice(t *testing.T) {
	spec, err := fault.Parse("down=write:300, up=5s, fatal=send:10, fail=send:9, fail = Read : 2 : ibv_wc_rem_access_err")
	require.NoError(t, err)
	require.Equal(t, fault.Spec{
		UpAfter:  5 * time.Second,
		Aimed:    []fault.Aim{{Action: fault.Down, Op: packet.OpWrite, Nth: 300}, {Action: fault.Fatal, Op: packet.OpSend, Nth: 10}},
		Failures: []fault.Failure{{Op: packet.OpSend, Nth: 9, Status: qp.RetryExceeded}, {Op: packet.OpRead, Nth: 2, Status: qp.RemoteAccessError}},
	}, spec)
	require.Equal(t, "up=5s,down=write:300,fatal=send:10,fail=send:9:RETRY_EXC_ERR,fail=read:2:REM_ACCESS_ERR", spec.String())
	require.ErrorContains(t, fault.Spec{Failures: spec.Failures}.CheckPackets(), "whole device")
	require.ErrorContains(t, fault.Spec{Aimed: spec.Aimed}.CheckPackets(), "whole device")
}

func TestWithReplacesSettingsAndAddsAims(t *testing.T) {
	first, err := fault.Parse("loss=1%,seed=7,drop=write:3")
	require.NoError(t, err)
	merged, err := first.With("drop=2%,dup=ack:1")
	require.NoError(t, err)
	require.Equal(t, fault.Spec{Loss: 0.02, Seed: 7, Aimed: []fault.Aim{
		{Action: fault.Drop, Op: packet.OpWrite, Nth: 3}, {Action: fault.Duplicate, Op: packet.OpAck, Nth: 1},
	}}, merged)
}

func FuzzParse(f *testing.F) {
	f.Add("loss=1%,dup=0.1,reorder=read_response:2,delay=1ms,cut=0s,seed=7")
	f.Add("down=0s,up=5s,fatal=1m")
	f.Add("down=write:3,up=1s,fail=any:2:LOC_PROT_ERR")
	f.Fuzz(func(t *testing.T, text string) {
		if spec, err := fault.Parse(text); err != nil {
			require.ErrorIs(t, err, fault.ErrSpec)
			require.True(t, spec.IsZero())
		} else {
			require.NoError(t, spec.Check())
			again, err := fault.Parse(spec.String())
			require.NoError(t, err)
			require.Equal(t, spec.String(), again.String())
		}
	})
}
