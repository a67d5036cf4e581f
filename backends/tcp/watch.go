package tcp

import "github.com/kolo-go/kolo/internal/hook"

var _ hook.Watcher = (*conn)(nil)

func (c *conn) Fault() error {
	if f := c.health.Failure(); f != nil {
		return c.blame(*f)
	}
	return nil
}
