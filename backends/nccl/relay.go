package nccl

import "github.com/kolo-go/kolo/distributed/driver"

// HostConn lets kolo status reach other ranks through the host's backend.
func (c *conn) HostConn() driver.Conn { return c.hostConn }
