package driver

// Watcher is a Conn that knows of a failure between its calls. A backend built
// on it asks while it waits for work of its own, such as a device's.
type Watcher interface {
	// Fault returns a [*PeerError] if a rank has died, frozen or aborted, and
	// otherwise nil. A rank that closed is no fault, and nor are the failures that
	// this caused: it had finished the work. Fault does not wait for other ranks,
	// and may be called from any goroutine before Close.
	Fault() error
}
