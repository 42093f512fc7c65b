package memory

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/transport/protection"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

const iova = 0x1000

// A fixture is a table with one queue pair.
type fixture struct {
	*Table
	qp *qp.Context
}

func newFixture() fixture { return fixture{NewTable(), &qp.Context{Domain: new(protection.Domain)}} }

func (f fixture) object(kind Kind) *Object {
	o := &Object{Kind: kind, Domain: f.qp.Domain, Key: packet.Key(f.Len()+1) << 8}
	f.Add(o)
	return o
}

func (f fixture) region(space Space, length uint64, access qp.Access) *Object {
	o := f.object(Region)
	o.Grant(Extent{Place: Place{Space: space}, IOVA: iova, Length: length, Access: access})
	return o
}

func (f fixture) read(c *qp.Context, key packet.Key, addr uint64, length uint32) Refusal {
	_, refusal := f.Remote(c, key, addr, length, qp.RemoteRead)
	return refusal
}

func binding(key packet.Key, region *Object, access qp.Access) *Binding {
	return &Binding{Key: key, Region: region.Key, Extent: Extent{IOVA: iova + 16, Length: 8, Access: access}}
}

func TestRemoteAccessNeedsTheKeyTheRightAndTheRange(t *testing.T) {
	f := newFixture()
	region := f.region(nil, 64, qp.RemoteRead)
	place, refusal := f.Remote(f.qp, region.Key, iova+63, 1, qp.RemoteRead)
	require.Empty(t, refusal)
	require.EqualValues(t, 63, place.Addr)

	for _, addr := range []uint64{iova - 1, iova + 63, iova + 65, math.MaxUint64} {
		require.Equal(t, OutOfBounds, f.read(f.qp, region.Key, addr, 2), addr)
	}
	_, refusal = f.Remote(f.qp, region.Key, iova, 1, qp.RemoteRead|qp.RemoteWrite)
	require.Equal(t, NoRight, refusal)
	require.Equal(t, UnknownKey, f.read(f.qp, region.Key^1, iova, 1))
	require.Equal(t, UnknownKey, f.read(newFixture().qp, region.Key, iova, 1))
	f.Remove(region)
	require.Equal(t, UnknownKey, f.read(f.qp, region.Key, iova, 1))
}

func TestOnlyARegionsKeyIsAnLKey(t *testing.T) {
	f := newFixture()
	region, window := f.region(nil, 64, qp.BindWindows), f.object(Window1)
	require.True(t, f.Bind(f.qp, binding(window.Key, region, qp.RemoteRead)))
	good := qp.SGE{Addr: iova + 16, Length: 8, LKey: region.Key}
	require.True(t, f.LocalList(f.qp.Domain, []qp.SGE{good, {}}), "an empty piece needs no key")
	require.False(t, f.LocalList(f.qp.Domain, []qp.SGE{good, {Addr: good.Addr, Length: 8, LKey: window.Key}}))
}

func TestType1WindowIsReboundAtWill(t *testing.T) {
	f := newFixture()
	region, window := f.region(nil, 64, qp.BindWindows), f.object(Window1)
	require.True(t, f.Bind(f.qp, binding(window.Key+1, region, qp.RemoteRead)))
	require.True(t, f.Bind(f.qp, binding(window.Key+2, region, qp.RemoteRead)))
	require.Equal(t, UnknownKey, f.read(f.qp, window.Key+1, iova+16, 8))
	require.Empty(t, f.read(&qp.Context{Domain: f.qp.Domain}, window.Key+2, iova+16, 8))
	require.Equal(t, OutOfBounds, f.read(f.qp, window.Key+2, iova+16, 9))
	require.False(t, f.Invalidate(f.qp, window.Key+2, false))
	require.True(t, region.HasWindows())
	require.True(t, f.Bind(f.qp, &Binding{Key: window.Key}))
	require.False(t, region.HasWindows())
}

func TestType2WindowBelongsToItsQP(t *testing.T) {
	f := newFixture()
	region, window, other := f.region(nil, 64, qp.BindWindows), f.object(Window2), &qp.Context{Domain: f.qp.Domain}
	b := binding(window.Key, region, qp.RemoteRead|qp.ZeroBased)
	require.True(t, f.Bind(f.qp, b))
	require.False(t, f.Bind(f.qp, b), "it must be invalidated first")
	place, refusal := f.Remote(f.qp, window.Key, 0, 8, qp.RemoteRead)
	require.Empty(t, refusal)
	require.EqualValues(t, 16, place.Addr)
	require.Equal(t, OtherQP, f.read(other, window.Key, 0, 8))
	require.False(t, f.Invalidate(other, window.Key, true))
	require.True(t, f.Invalidate(f.qp, window.Key, true))
	require.Equal(t, UnknownKey, f.read(f.qp, window.Key, 0, 8))
}

func TestWindowGetsNoMoreThanItsRegionAllows(t *testing.T) {
	f := newFixture()
	window := f.object(Window1)
	require.False(t, f.Bind(f.qp, binding(window.Key, f.region(nil, 64, qp.LocalWrite), qp.RemoteRead)))
	require.False(t, f.Bind(f.qp, binding(window.Key, f.region(nil, 64, qp.BindWindows), qp.RemoteWrite)))
	require.False(t, f.Bind(f.qp, binding(window.Key, f.region(nil, 23, qp.BindWindows), qp.RemoteRead)))
	require.True(t, f.Bind(f.qp, binding(window.Key, f.region(nil, 24, qp.BindWindows|qp.LocalWrite), qp.RemoteWrite)))
}

func TestFastRegionIsInvalidatedOnlyWithoutWindows(t *testing.T) {
	f := newFixture()
	fast, window := f.object(FastRegion), f.object(Window2)
	b := &Binding{Key: fast.Key, Extent: Extent{IOVA: iova, Length: 64, Access: qp.BindWindows}}
	require.True(t, f.FastRegister(f.qp, b))
	require.False(t, f.FastRegister(f.qp, b))
	require.True(t, f.Bind(f.qp, binding(window.Key, fast, qp.RemoteRead)))
	require.False(t, f.Invalidate(f.qp, fast.Key, false))
	f.Remove(window)
	require.True(t, f.Invalidate(f.qp, fast.Key, false))
	require.True(t, f.FastRegister(f.qp, b))
}

func TestExtentCheckNamesTheCause(t *testing.T) {
	for says, e := range map[string]Extent{
		"unknown bits":     {Access: 1 << 20},
		"not persistent":   {Access: qp.FlushPersistent},
		"needs LocalWrite": {Access: qp.RemoteAtomic},
		"lower IOVA":       {IOVA: math.MaxUint64, Length: 2},
		"must be 0":        {IOVA: 1, Access: qp.ZeroBased},
	} {
		require.ErrorContains(t, e.Check(), says)
	}
	require.NoError(t, (&Extent{IOVA: math.MaxUint64, Length: 1}).Check())
}
