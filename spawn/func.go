package spawn

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/kolo-go/kolo/internal/codec"
	"github.com/kolo-go/kolo/internal/errs"
	"github.com/kolo-go/kolo/spawn/internal/executor"
)

// Func is a function that can run on ranks, from an argument of type A to a
// result of type R.
type Func[A, R any] struct {
	name string
	err  error // why it cannot run
}

// Result is what one rank's function returned. If the rank never returned, Value
// is zero and Err says what became of it.
type Result[R any] struct {
	Value R
	Err   error
}

// Register makes fn available to ranks under a name that is unique in the
// program. It must be called before [Main], as in a package-level variable.
// [Func.Run] reports any misuse.
//
// The argument and the result travel as objects do in package distributed: a
// type with unexported fields must marshal itself.
func Register[A, R any](name string, fn func(ctx context.Context, arg A) (R, error)) *Func[A, R] {
	f := &Func[A, R]{name: name}
	if err := codec.Check[A](); err != nil {
		f.err = errs.Invalid("the argument of %q: %w", name, err)
	} else if err := codec.Check[R](); err != nil {
		f.err = errs.Invalid("the result of %q: %w", name, err)
	} else if fn == nil {
		f.err = errs.Invalid("the function registered as %q is nil", name)
	} else {
		f.err = register(name, func(ctx context.Context, packed []byte) ([]byte, error) {
			arg, err := codec.Unmarshal[A](packed)
			if err != nil {
				return nil, fmt.Errorf("receiving the argument: %w", err)
			}
			value, fnErr := fn(ctx, arg)
			if packed, err = codec.Marshal(value); err != nil {
				return nil, errors.Join(fnErr, fmt.Errorf("sending the result: %w", err))
			}
			return packed, fnErr
		})
	}
	return f
}

// Run calls the function with arg on n ranks, each a new process of this program,
// and waits for them. The function calls distributed.Init to meet the others. Its
// context ends on SIGINT or SIGTERM, which ranks get when ctx ends. They form a job of
// their own, whatever KOLO_COORDINATOR says.
//
// Run returns every rank's result in rank order, also when the job fails, and the
// same error as [Command]. The results are nil only if the job could not begin.
// With [WithNode] they are those of this host's ranks. After respawns or restarts
// each is from the rank's last process. With [WithElastic] there is one for each
// rank that the job ever had, in the order in which they were added.
//
// An error keeps its message on the way, with any control characters escaped. [errors.Is] finds any sentinel in it, by
// type and message; [errors.As] finds the types of this package and of package
// distributed.
func (f *Func[A, R]) Run(ctx context.Context, n int, arg A, opts ...Option) ([]Result[R], error) {
	if f.err != nil {
		return nil, f.err
	}
	packed, err := codec.Marshal(arg)
	if err != nil {
		return nil, errs.Invalid("the argument of %q: %w", f.name, err)
	}
	task, err := codec.Marshal(task{f.name, packed})
	if err != nil {
		return nil, err
	}
	path, err := executor.Executable()
	if err != nil {
		return nil, err
	}
	ranks, err := launch(ctx, n, program{Program: executor.Program{Path: path, Args: withoutTestFlags(os.Args), Task: task}}, opts)
	if ranks == nil {
		return nil, err
	}
	results := make([]Result[R], len(ranks))
	for i, r := range ranks {
		results[i].Err = r.Err
		if r.Value == nil {
			continue
		}
		var bad error
		if results[i].Value, bad = codec.Unmarshal[R](r.Value); bad != nil {
			results[i].Err = errors.Join(r.Err, fmt.Errorf("receiving the result: %w", bad))
			if err == nil {
				err = &RankError{r.ID, r.Host, results[i].Err}
			}
		}
	}
	return results, err
}

func withoutTestFlags(args []string) (kept []string) {
	awaitsValue := false
	for _, arg := range args {
		name, isFlag := strings.CutPrefix(arg, "-")
		isTest := isFlag && strings.HasPrefix(strings.TrimPrefix(name, "-"), "test.")
		if !isTest && (isFlag || !awaitsValue) {
			kept = append(kept, arg)
		}
		awaitsValue = isTest && !strings.Contains(name, "=")
	}
	return kept
}
