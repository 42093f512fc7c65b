package link

// A Carrier is a Link on one of the host's interfaces, which may go down or lose its address.
type Carrier interface {
	// WatchCarrier tells up whether the interface is up: once before it returns, and then at least at each change,
	// until stop has returned. It tells addressed when the first address goes or returns. Where the host does
	// not tell, neither is called.
	WatchCarrier(up, addressed func(bool)) (stop func())
}
