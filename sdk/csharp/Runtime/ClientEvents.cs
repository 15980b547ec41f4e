using System;
using System.Collections.Generic;

namespace Tidings
{
    /// <summary>What a client tells the game. Handlers run inside Update, and may call the client.</summary>
    public sealed class ClientEvents
    {
        // Held back until the client's state is whole, since a handler may call it or throw.
        readonly Queue<Action> due = new Queue<Action>();

        /// <summary>The server admitted this player.</summary>
        public event Action<string> Connected;

        /// <summary>The connection ended, or an attempt at one failed. Another attempt follows.</summary>
        public event Action<TidingsException> Disconnected;

        /// <summary>A topic's first state. A later snapshot arrives as its difference.</summary>
        public event Action<TopicCopy> Loaded;

        public event Action<Changes> Changed;

        /// <summary>Follows a change that moved a window past everything that it held.</summary>
        public event Action<Hole> Hole;

        /// <summary>This topic's copy may be missing changes until Fresh.</summary>
        public event Action<string> Stale;

        public event Action<string> Fresh;

        /// <summary>The server ended the subscription to this topic, and its copy is gone.</summary>
        public event Action<string, TidingsException> Ended;

        /// <summary>The client has stopped, because it has no token that the server accepts.</summary>
        public event Action<TidingsException> Failed;

        internal void OnConnected(string player) => Later(() => Connected?.Invoke(player));
        internal void OnDisconnected(TidingsException reason) => Later(() => Disconnected?.Invoke(reason));
        internal void OnLoaded(TopicCopy copy) => Later(() => Loaded?.Invoke(copy));
        internal void OnChanged(Changes changes) => Later(() => Changed?.Invoke(changes));
        internal void OnHole(Hole hole) => Later(() => Hole?.Invoke(hole));
        internal void OnFreshness(string topic, bool stale) => Later(() => (stale ? Stale : Fresh)?.Invoke(topic));
        internal void OnEnded(string topic, TidingsException reason) => Later(() => Ended?.Invoke(topic, reason));
        internal void OnFailed(TidingsException reason) => Later(() => Failed?.Invoke(reason));

        internal void Later(Action action) => due.Enqueue(action);

        /// <summary>What handlers add waits for the next call, so that a retry loop cannot hang a frame.</summary>
        internal void Deliver()
        {
            for (int left = due.Count; left > 0 && due.Count > 0; left--) due.Dequeue()();
        }
    }
}
