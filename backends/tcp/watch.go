package tcp

import "github.com/kolo-go/kolo/distributed/driver"

var _ driver.Watcher = (*conn)(nil)

func (c *conn) Fault() error {
	if f := c.health.Failure(); f != nil {
		return c.blame(*f)
	}
	return nil
}
