package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/goiwarp/iwarp/verbs"
)

// A Store keeps its values in an arena that clients may Read. It only appends,
// so a value never changes under a Read, and space is never reused.
type Store struct {
	arena []byte

	mu    sync.Mutex
	used  int
	index map[string]extent
}

type extent struct{ offset, length int }

// NewStore returns a store with room for size bytes of values.
func NewStore(size int) *Store {
	return &Store{arena: make([]byte, size), index: map[string]extent{}}
}

// Serve takes clients until ctx ends or the listener is closed.
func (s *Store) Serve(ctx context.Context, ln verbs.Listener) {
	var clients sync.WaitGroup
	defer clients.Wait()
	for {
		conn, err := verbs.Accept(ctx, ln, verbs.ConnConfig{})
		switch {
		case err == nil:
			clients.Go(func() {
				if err := s.serve(ctx, conn); ctx.Err() == nil && !errors.Is(err, verbs.ErrDisconnected) {
					log.Printf("client %v: %v", conn.Endpoint.RemoteAddr(), err)
				}
			})
		case ctx.Err() != nil || errors.Is(err, verbs.ErrClosed):
			return
		default: // one client failed, and the listener lives on
			log.Print(err)
		}
	}
}

func (s *Store) serve(ctx context.Context, conn *verbs.Conn) error {
	defer conn.Close()
	arena, err := conn.PD.Register(s.arena, verbs.RemoteRead)
	if err != nil {
		return err
	}
	defer arena.Close()
	// A Read's sink is open to the peer's Writes, so it must not be the arena.
	inbox, err := conn.Alloc(maxValue, verbs.LocalWrite|verbs.RemoteWrite)
	if err != nil {
		return err
	}
	for {
		msg, err := conn.Recv(ctx)
		if err != nil {
			return err
		}
		request, key, err := decode(msg)
		if err != nil {
			return err
		}
		var reply header
		switch request.Kind {
		case kindGet:
			reply = s.find(key, arena.Remote())
		case kindPut:
			if err := conn.Do(ctx, request.read(inbox)); err != nil {
				return err
			}
			reply = s.put(key, inbox.Bytes()[:request.Length])
		default:
			return fmt.Errorf("unknown request %d", request.Kind)
		}
		if err := conn.Send(ctx, reply.encode("")); err != nil {
			return err
		}
	}
}

func (s *Store) find(key string, arena verbs.Remote) header {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, ok := s.index[key]
	if !ok {
		return header{Kind: kindNotFound}
	}
	return header{Kind: kindOK, Value: arena.Add(e.offset), Length: uint32(e.length)}
}

func (s *Store) put(key string, value []byte) header {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(value) > len(s.arena)-s.used {
		return header{Kind: kindFull}
	}
	s.index[key] = extent{s.used, len(value)}
	s.used += copy(s.arena[s.used:], value)
	return header{Kind: kindOK}
}
