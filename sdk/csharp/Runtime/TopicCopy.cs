using System.Collections.Generic;
using System.Linq;
using Row = System.Collections.Generic.SortedList<string, Tidings.Cell>;

namespace Tidings
{
    /// <summary>A topic's live cells, or its window's. It changes only inside Update.</summary>
    public sealed class TopicCopy
    {
        SortedDictionary<string, Row> rows = NoRows();

        internal TopicCopy(string topic, Json snapshot)
        {
            Topic = topic;
            Load(snapshot);
        }

        public string Topic { get; }

        /// <summary>Set when there are keys below the window: those that sort before this.</summary>
        public string WindowStart { get; private set; }

        /// <summary>In the order of their UTF-8 bytes, as on the server.</summary>
        public IReadOnlyCollection<string> Keys => rows.Keys;

        public IEnumerable<Cell> Cells => rows.Values.SelectMany(row => row.Values);

        internal string Version { get; private set; }

        /// <summary>Null if there is no such cell.</summary>
        public string Value(string key, string field) => Find(key, field)?.Value;

        public Cell Find(string key, string field) => rows.Find(key)?.Find(field);

        public IEnumerable<Cell> Fields(string key) => rows.Find(key)?.Values ?? Enumerable.Empty<Cell>();

        /// <summary>The server has done the merging, so cells apply as given.</summary>
        internal void Apply(Json update, ClientEvents events)
        {
            string oldStart = WindowStart;
            Hole hole = HoleBefore(update["windowStart"].Text);
            var changes = new Changes();
            ReadPosition(update);
            foreach (Cell cell in update["cells"].Map(json => new Cell(json)))
            {
                if (cell.Value != null)
                {
                    Insert(cell);
                    changes.Set.Add(cell);
                }
                else
                {
                    (cell.Scope == Scope.Field && Remove(cell) ? changes.Removed : changes.DeletedBelow).Add(cell);
                }
            }
            changes.SlidOut.AddRange(Keys.TakeWhile(IsBelow));
            changes.SlidOut.ForEach(key => rows.Remove(key));
            Report(changes, oldStart, hole, events);
        }

        /// <summary>Reports the difference that the snapshot makes.</summary>
        internal void Replace(Json snapshot, ClientEvents events)
        {
            var old = (TopicCopy)MemberwiseClone();
            rows = NoRows();
            Load(snapshot);
            foreach (Cell cell in Patch.Kept(old.Cells, snapshot)) Insert(cell);
            var changes = new Changes();
            var gone = old.Cells.Where(cell => !IsBelow(cell.Key) && Find(cell.Key, cell.Field) == null);
            changes.Removed.AddRange(gone.Select(cell => cell.AsDeletion()));
            changes.Set.AddRange(Cells.Where(cell => !cell.IsSameAs(old.Find(cell.Key, cell.Field))));
            changes.SlidOut.AddRange(old.Keys.TakeWhile(IsBelow));
            Report(changes, old.WindowStart, old.HoleBefore(WindowStart), events);
        }

        static SortedDictionary<string, Row> NoRows() => new SortedDictionary<string, Row>(ByteOrder.Instance);

        void Load(Json snapshot)
        {
            ReadPosition(snapshot);
            snapshot["cells"].Map(json => new Cell(json)).ForEach(Insert);
        }

        void ReadPosition(Json frame)
        {
            Version = frame["version"].Text;
            WindowStart = frame["windowStart"].Text;
        }

        void Insert(Cell cell)
        {
            if (!rows.TryGetValue(cell.Key, out Row row)) rows[cell.Key] = row = new Row(ByteOrder.Instance);
            row[cell.Field] = cell;
        }

        bool Remove(Cell cell)
        {
            if (!rows.TryGetValue(cell.Key, out Row row) || !row.Remove(cell.Field)) return false;
            if (row.Count == 0) rows.Remove(cell.Key);
            return true;
        }

        bool IsBelow(string key) => ByteOrder.Instance.Compare(key, WindowStart) < 0;

        Hole HoleBefore(string newStart)
        {
            if (newStart == null) return null;
            string greatest = Keys.LastOrDefault();
            if (ByteOrder.Instance.Compare(greatest ?? WindowStart, newStart) >= 0) return null;
            return new Hole { Topic = Topic, After = greatest, Before = newStart };
        }

        void Report(Changes changes, string oldStart, Hole hole, ClientEvents events)
        {
            changes.Topic = Topic;
            changes.More = WindowStart != null;
            int count = changes.DeletedBelow.Count + changes.Removed.Count + changes.Set.Count + changes.SlidOut.Count;
            if (count > 0 || changes.More != (oldStart != null)) events.OnChanged(changes);
            if (hole != null) events.OnHole(hole);
        }
    }
}
