using System.Collections.Generic;

namespace Tidings
{
    /// <summary>Changes that were applied together. To mirror them, take the lists in this order.</summary>
    public sealed class Changes
    {
        public string Topic { get; internal set; }

        /// <summary>
        /// Deletions that concern only pages read from below the window. Each covers what its scope
        /// says, and only cells whose Ts is not greater than its own.
        /// </summary>
        public List<Cell> DeletedBelow { get; } = new List<Cell>();

        /// <summary>Cells that were deleted or expired.</summary>
        public List<Cell> Removed { get; } = new List<Cell>();

        /// <summary>New cells and new values.</summary>
        public List<Cell> Set { get; } = new List<Cell>();

        /// <summary>Keys that left the window. They still exist on the server.</summary>
        public List<string> SlidOut { get; } = new List<string>();

        /// <summary>Whether there are now keys below the window.</summary>
        public bool More { get; internal set; }
    }

    /// <summary>Keys that the client was never sent may lie between these two.</summary>
    public sealed class Hole
    {
        public string Topic { get; internal set; }

        /// <summary>The greatest key that the copy held, or null if it was empty.</summary>
        public string After { get; internal set; }

        /// <summary>Where the window now starts.</summary>
        public string Before { get; internal set; }
    }
}
