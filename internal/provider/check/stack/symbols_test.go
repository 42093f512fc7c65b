package stack

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSymbolsAreReadable(t *testing.T) {
	for symbol, want := range map[string]string{
		"post_send":                               "post_send",
		"main.(*Conn).Write":                      "main.(*Conn).Write",
		"_ZN3net5QueueIiE4postEi":                 "net::Queue::post",
		"_ZN3net4postEv.cold":                     "net::post",
		"_ZN4rdma5Queue4post17h0123456789abcdefE": "rdma::Queue::post",
		"_RNvNtCs1234_7mycrate5queue4post":        "mycrate::queue::post",
		"_ZN3net":                                 "_ZN3net",
	} {
		require.Equal(t, want, readable(symbol))
	}
}
