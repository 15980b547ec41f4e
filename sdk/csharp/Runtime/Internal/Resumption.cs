using System;
using System.Collections.Generic;
using System.Globalization;
using System.Linq;
using System.Text;

namespace Tidings
{
    /// <summary>A "resume" command, which renews many subscriptions at once after a reconnection.</summary>
    sealed class Resumption
    {
        // Fewer copies save too little to be worth a second round trip for those that have changed.
        const int FewestCopies = 4;

        // As they were sent. A copy may move on before the reply, if the game subscribes to it.
        readonly List<string> versions;

        Resumption(int id, List<Followed> held)
        {
            Id = id;
            Held = held;
            versions = held.ConvertAll(topic => topic.Copy.Version ?? "");
        }

        public int Id { get; }

        /// <summary>In the command's order, so the automatic ones are last.</summary>
        public List<Followed> Held { get; }

        /// <summary>Null if too few of the topics have a copy.</summary>
        public static Resumption Plan(int id, IEnumerable<Followed> topics)
        {
            List<Followed> held = topics.Where(topic => topic.Copy != null)
                .OrderBy(topic => !topic.IsAskedFor).ThenBy(topic => topic.Name, ByteOrder.Instance).ToList();
            return held.Count < FewestCopies ? null : new Resumption(id, held);
        }

        public Json Pack()
        {
            var steps = new List<int>();
            var endings = new List<byte>();
            byte[] last = Array.Empty<byte>();
            foreach (byte[] name in Held.Select(topic => Encoding.UTF8.GetBytes(topic.Name)))
            {
                if (name.Length != last.Length) steps.Add(-name.Length);
                int shared = 0;
                while (shared < name.Length && shared < last.Length && name[shared] == last[shared]) shared++;
                steps.Add(shared);
                endings.AddRange(name.Skip(shared));
                last = name;
            }
            return new Json
            {
                { "steps", steps },
                { "endings", Convert.ToBase64String(endings.ToArray()) },
                { "checks", string.Concat(versions.Select(version => version.PadRight(2, '.').Substring(0, 2))) },
                { "automatic", Held.Count(topic => !topic.IsAskedFor) },
            };
        }

        /// <summary>Those that are subscribed and up to date. None if a check matched only by chance.</summary>
        public IEnumerable<Followed> Confirmed(Json reply)
        {
            var left = new HashSet<long?>(reply["left"].Map(place => place.Number));
            string resumed = string.Concat(versions.Where((_, place) => !left.Contains(place)));
            string digest = Fnv.Add(Fnv.Start, resumed).ToString(CultureInfo.InvariantCulture);
            return digest == reply["digest"].Text ? Held.Where((_, place) => !left.Contains(place)) : Enumerable.Empty<Followed>();
        }
    }
}
