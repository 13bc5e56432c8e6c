package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The Java client's retry.backoff.ms.
const retryBackoff = 100 * time.Millisecond

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("light"))

// wire is a bare connection, which costs little enough to have a thousand beside a broker.
type wire struct {
	net.Conn
	replies *bufio.Reader
}

// dial returns once the broker serves each of the connections.
func dial(address string, count int) ([]wire, error) {
	wires := make([]wire, count)
	for n := range wires {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return nil, err
		}
		wires[n] = wire{conn, bufio.NewReader(conn)}
		if _, err := wires[n].exchange(kmsg.NewPtrApiVersionsRequest()); err != nil {
			return nil, err
		}
	}
	return wires, nil
}

func (w wire) exchange(req kmsg.Request) (kmsg.Response, error) {
	if _, err := w.Write(formatter.AppendRequest(nil, req, 0)); err != nil {
		return nil, err
	}
	var size [4]byte
	if _, err := io.ReadFull(w.replies, size[:]); err != nil {
		return nil, err
	}
	frame := make([]byte, binary.BigEndian.Uint32(size[:]))
	if _, err := io.ReadFull(w.replies, frame); err != nil {
		return nil, err
	}
	header := 4 // The correlation id, and then no tagged fields.
	if req.IsFlexible() {
		header++
	}
	if len(frame) < header {
		return nil, io.ErrUnexpectedEOF
	}
	reply := req.ResponseKind()
	return reply, reply.ReadFrom(frame[header:])
}

// ask turns the reply's code into an error, and tries again while the coordinator is not ready.
func ask[R kmsg.Response](w wire, req kmsg.Request, code func(R) int16) (reply R, err error) {
	for {
		untyped, err := w.exchange(req)
		if err != nil {
			return reply, err
		}
		reply = untyped.(R)
		err = kerr.ErrorForCode(code(reply))
		if !isAny(err, kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable, kerr.NotCoordinator) {
			return reply, err
		}
		time.Sleep(retryBackoff)
	}
}

func isAny(err error, candidates ...error) bool {
	for _, candidate := range candidates {
		if errors.Is(err, candidate) {
			return true
		}
	}
	return false
}
