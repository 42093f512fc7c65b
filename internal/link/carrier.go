package link

// A Carrier is a Link on one of the host's interfaces, which may go down or lose its address.
type Carrier interface {
	// WatchCarrier calls up with the state of the interface: once before it returns, and then at least at each change,
	// until stop has returned. It calls addressed when the interface loses or regains the first address.
	// If the host does not report such things, neither is called.
	WatchCarrier(up, addressed func(bool)) (stop func())
}
