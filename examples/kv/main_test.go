package main

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/internal/testing/testnet"
)

func TestLookups(t *testing.T) {
	pairs := []string{"key0=replaced by a shorter one"}
	var keys []string
	var want strings.Builder
	for i := range slots * 3 / 4 { // so full that many keys collide
		pairs, keys = append(pairs, fmt.Sprintf("key%d=%d", i, i*i)), append(keys, fmt.Sprint("key", i))
		fmt.Fprintln(&want, i*i)
	}
	server := testnet.Addr(t)
	rxetest.Serve(t, func(ctx context.Context, out io.Writer) error { return run(ctx, server, netip.Addr{}, pairs, out) })

	var out strings.Builder
	require.NoError(t, run(rxetest.Context(t), testnet.Addr(t), server, keys, &out))
	require.Equal(t, want.String(), out.String())
	require.EqualError(t, run(rxetest.Context(t), testnet.Addr(t), server, []string{"key"}, &out), `the key "key" is not in the store`)
}
