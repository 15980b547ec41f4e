using System;
using System.Threading.Tasks;

namespace Tidings
{
    /// <summary>Where one answer goes. It runs none of the game's code at once.</summary>
    sealed class Reply<T>
    {
        public Reply(Action<T> give, Action<TidingsException> fail)
        {
            Give = give;
            Fail = fail;
        }

        public Action<T> Give { get; }
        public Action<TidingsException> Fail { get; }
    }

    static class Reply
    {
        public static Reply<T> To<T>(TaskCompletionSource<T> source, ClientEvents events) => new Reply<T>(
            value => events.Later(() => source.SetResult(value)),
            error => events.Later(() => source.SetException(error)));
    }
}
