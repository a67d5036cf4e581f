package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"syscall"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/codec"
)

// Open loads the newest whole checkpoint in dir, and returns a Store for the next
// ones. It changes nothing on disk, and dir need not exist. Ranks may name
// different directories.
//
// A newer checkpoint that is damaged or unfinished is passed over, which rank 0
// logs and [Loaded.Skipped] lists. Open fails rather than start afresh if all are
// damaged ([ErrDamaged]) or any has a newer format ([ErrNewerFormat]). If the
// system refuses to read a file and no other copy is good, Open fails with that
// error: the checkpoint may be whole, and a later Open may load it.
//
// G and L must have the structure of the types that were saved: the same fields,
// by name and in order, of the same kinds. Otherwise the error is [ErrType].
func Open[G, L any](ctx context.Context, m distributed.ComputationModel, dir string, opts ...Option) (*Store[G, L], Loaded[G, L], error) {
	if m == nil {
		return nil, Loaded[G, L]{}, fmt.Errorf("kolo: checkpoint.Open: %w", invalid("the model is nil"))
	}
	s := &Store[G, L]{store{m: m}}
	loaded, err := s.load(ctx, s.configure(dir, opts))
	if err != nil {
		return nil, Loaded[G, L]{}, fmt.Errorf("kolo: checkpoint.Open %s: %w", dir, err)
	}
	return s, loaded, nil
}

func (s *Store[G, L]) load(ctx context.Context, own error) (l Loaded[G, L], err error) {
	call := fmt.Sprintf("Open[%s, %s](keep %d)", s.globalType, cmp.Or(s.localType, "None"), s.keep)
	found, err := s.survey(ctx, call, own)
	if err != nil {
		return l, err
	}
	// A job that is saving there may delete what was listed, but only once it has saved a newer one.
	for tries := 1; ; tries++ {
		_ = s.reach("listed")
		l, err = s.loadFrom(ctx, found)
		if _, agreed := errors.AsType[*agreedError](err); tries == 10 || !agreed && len(s.damaged) == 0 {
			break
		}
		again, err := s.survey(ctx, call, nil)
		if err != nil {
			return l, err
		}
		if again.newest() == found.newest() {
			break
		}
		found = again
	}
	if s.opened = found.newest(); s.m.Rank() == 0 {
		for _, skipped := range l.Skipped {
			s.logger.Warn("kolo: passing over a checkpoint", "dir", s.dir, "name", skipped.Name, "reason", skipped.Reason)
		}
	}
	return l, err
}

// loadFrom loads the newest whole checkpoint of those that were found.
func (s *Store[G, L]) loadFrom(ctx context.Context, found survey) (l Loaded[G, L], err error) {
	s.damaged = map[id]bool{}
	var reasons []string
	for _, seen := range found.all {
		c, problem, err := s.fetch(ctx, seen)
		if err == nil && problem == "" {
			err = agree(ctx, s.m, s.decode(c, &l))
		}
		if err != nil {
			return l, fmt.Errorf("%v: %w", seen.ID, err)
		}
		if problem == "" {
			return l, nil
		}
		name := seen.ID.partial()
		if seen.Committed {
			name, s.damaged[seen.ID] = seen.ID.String(), true
			reasons = append(reasons, name+": "+problem)
		}
		l.Skipped = append(l.Skipped, Skipped{name, seen.ID.Step, problem})
	}
	if reasons != nil {
		return l, fmt.Errorf("%w (move them away to start afresh): %s", ErrDamaged, list(reasons))
	}
	return l, nil
}

func (s *Store[G, L]) decode(c *contents, l *Loaded[G, L]) (err error) {
	const changed = "%w: its %s state is %s, and the program's is %s"
	if c.GlobalType != s.globalType {
		return fmt.Errorf(changed, ErrType, "global", c.GlobalType, s.globalType)
	}
	if c.withLocal && c.LocalType != s.localType {
		return fmt.Errorf(changed, ErrType, "local", c.LocalType, s.localType)
	}
	l.Found, l.Step, l.WorldSize = true, c.Step, c.WorldSize
	l.Global, err = codec.Unmarshal[G](c.global)
	if c.global = nil; err == nil && c.withLocal {
		l.Local = new(L)
		*l.Local, err = codec.Unmarshal[L](c.local)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrType, err)
	}
	return nil
}

// contents is what this rank needs of a checkpoint.
type contents struct {
	manifest
	withLocal     bool
	global, local []byte
}

func (c *contents) take(f file, r io.Reader) (err error) {
	if f.Name == globalName {
		c.global, err = f.readChecked(r)
	} else {
		c.local, err = f.readChecked(r)
	}
	return err
}

// place names a file of a checkpoint.
type place struct {
	id
	name string
}

// judge says what was wrong with a read, if anything, and notes a failure that may pass.
func (s *store) judge(i id, name string, err error) string {
	if err == nil {
		return ""
	}
	if _, system := errors.AsType[*fs.PathError](err); system && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		s.faults[place{i, name}] = err
	}
	return err.Error()
}

// confirmLost fails if any rank could not read its copy of some files that have no
// good one. To call those damaged would set the job back, and in time delete them.
func (s *store) confirmLost(ctx context.Context, i id, names ...string) error {
	var own error
	for _, name := range names {
		if err := s.faults[place{i, name}]; err != nil {
			own = fmt.Errorf("%w (if that lasts, move the checkpoint away)", err)
		}
	}
	return agree(ctx, s.m, own)
}

// fetch reads a checkpoint, or else says on every rank what is wrong with it.
func (s *store) fetch(ctx context.Context, seen sighting) (c *contents, problem string, err error) {
	switch {
	case !seen.Committed:
		return nil, "its save did not finish", nil
	case seen.Holder < 0:
		return nil, manifestName + ": " + seen.Problem, s.confirmLost(ctx, seen.ID, manifestName)
	}
	c = new(contents)
	if s.m.Rank() == seen.Holder {
		c.manifest, err = s.readManifest(seen.ID)
	}
	manifests, err := share(ctx, s.m, c.manifest, err)
	if err != nil {
		return nil, "", err
	}
	c.manifest = manifests[seen.Holder]
	c.withLocal = s.localType != "" && len(c.Ranks) == s.m.WorldSize()

	try := func(f file) string {
		return s.judge(seen.ID, f.Name, s.read(seen.ID, f, func(r io.Reader) error { return c.take(f, r) }))
	}
	type problems struct{ Global, Local string }
	mine := problems{Global: try(c.Global)}
	if c.withLocal {
		mine.Local = try(c.Ranks[s.m.Rank()])
	}
	all, err := share(ctx, s.m, mine, nil)
	if err != nil {
		return nil, "", err
	}
	var lacking []int
	for rank, p := range all {
		if problem = worse(problem, p.Global); p.Local != "" {
			lacking = append(lacking, rank)
		}
	}
	root := slices.IndexFunc(all, func(p problems) bool { return p.Global == "" })
	if root < 0 {
		return nil, globalName + ": " + problem, s.confirmLost(ctx, seen.ID, globalName)
	}
	spread := problem != ""
	moves, problem, err := s.locate(ctx, c.manifest, lacking)
	if problem != "" || err != nil {
		return nil, problem, err
	}
	if spread {
		err = s.broadcast(ctx, seen.ID, c.Global, root, mine.Global != "", c.take)
	}
	return c, "", agree(ctx, s.m, cmp.Or(err, s.carry(ctx, seen.ID, moves, c.take)))
}

// locate finds a good copy of the local state of each rank that lacks one.
func (s *store) locate(ctx context.Context, m manifest, lacking []int) (moves []move, problem string, err error) {
	if lacking == nil {
		return nil, "", nil
	}
	mine := map[int]string{} // what is wrong with each file that this rank has, if anything
	for _, rank := range lacking {
		f := m.Ranks[rank]
		if p := s.judge(m.id(), f.Name, s.read(m.id(), f, func(r io.Reader) error { return f.copyChecked(io.Discard, r) })); p != errMissing.Error() {
			mine[rank] = p
		}
	}
	all, err := share(ctx, s.m, mine, nil)
	if err != nil {
		return nil, "", err
	}
	var lost, reasons []string
	for _, rank := range lacking {
		var holders []int
		why := errMissing.Error()
		for holder, has := range all {
			if p, ok := has[rank]; ok && p == "" && holder != rank {
				holders = append(holders, holder)
			} else {
				why = worse(why, p)
			}
		}
		if holders == nil {
			lost, reasons = append(lost, rankName(rank)), append(reasons, rankName(rank)+": "+why)
			continue
		}
		moves = append(moves, move{m.Ranks[rank], holders[rank%len(holders)], rank})
	}
	if lost != nil {
		return nil, list(reasons), s.confirmLost(ctx, m.id(), lost...)
	}
	return moves, "", nil
}
