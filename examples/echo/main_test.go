package main

import (
	"context"
	"io"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/internal/testing/testnet"
)

func TestEcho(t *testing.T) {
	server := testnet.Addr(t)
	rxetest.Serve(t, func(ctx context.Context, out io.Writer) error { return run(ctx, server, netip.Addr{}, nil, out) })
	for _, messages := range [][]string{{"hello", "", "world"}, {strings.Repeat("long", maxMessage/4)}} {
		var out strings.Builder
		require.NoError(t, run(rxetest.Context(t), testnet.Addr(t), server, messages, &out))
		require.Equal(t, strings.Join(messages, "\n")+"\n", out.String())
	}
}
